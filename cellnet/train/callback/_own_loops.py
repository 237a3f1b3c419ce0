"""Two private names of MindSpore's, with which programs drive callbacks from a loop of their own."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self

from cellnet.train.callback._callback import Callback, Params, RunContext

_InternalCallbackParam = Params


class _CallbackManager:
    """Enters all of `callbacks`, and passes each event, such as ``step_end``, on to them in order."""

    def __init__(self, callbacks: Callback | Sequence[Callback] | None) -> None:
        self._callbacks = [callbacks] if isinstance(callbacks, Callback) else list(callbacks or ())
        self._entered = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for callback in self._callbacks:
                stack.enter_context(callback)
            self._entered = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._entered.__exit__(*error)

    def __getattr__(self, event: str) -> Callable[[RunContext], None]:
        if event.startswith("_") or not hasattr(Callback, event):
            raise AttributeError(f"Callbacks have no event {event!r}.")

        def call(run_context: RunContext) -> None:
            for callback in self._callbacks:
                getattr(callback, event)(run_context)

        return call
