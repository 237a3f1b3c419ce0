"""A Cell's table of its children, or of its Parameters."""

import weakref
from collections.abc import Mapping
from typing import Any


class Members(dict[str, Any]):
    """Programs swap a layer with ``cell._cells[name] = other``, so that sets the attribute too."""

    __slots__ = ("_owner",)

    def __init__(self, owner: Any, members: Mapping[str, Any]) -> None:
        super().__init__(members)
        self._owner = weakref.ref(owner)

    def __setitem__(self, name: str, member: Any) -> None:
        super().__setitem__(name, member)
        if (owner := self._owner()) is not None:
            vars(owner)[name] = member

    def __reduce__(self) -> Any:
        """A copy is a plain dict, until its Cell's ``__setstate__`` adopts it."""
        return dict, (), None, None, iter(self.items())
