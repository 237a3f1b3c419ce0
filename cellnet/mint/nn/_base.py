"""The base of mint's layers."""

import inspect

from cellnet.nn import Cell


class Layer(Cell):
    """A Cell that keeps its arguments under their own names."""

    def extend_repr(self) -> str:
        values = ((name, vars(self).get(name)) for name in inspect.signature(type(self).__init__).parameters)
        return ", ".join(f"{name}={value!r}" for name, value in values if isinstance(value, int | float | str | tuple))
