"""Works out what a line is about to read, write and call, from the values that its variables have now."""

import heapq
import importlib.util
import inspect
import io
import operator
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch

from cellnet.common import Parameter, Tensor, _tracing
from cellnet.common._tracing import Untraceable
from cellnet.compiler._guards import bytecode
from cellnet.compiler._guards.bytecode import UNKNOWN
from cellnet.compiler._guards.lookup import NO_STATE, Lookup, Method
from cellnet.compiler._guards.saved_values import is_plain
from cellnet.compiler._support import origins
from cellnet.compiler._support.origins import Origin

_BY_NAME = ("getattr", "hasattr", "setattr", "delattr", "__getattribute__", "__getattr__", "__setattr__", "__delattr__")
_WRITERS = ("write", "writelines")
_NUMBER_TYPES = frozenset({"int", "float", "Integral", "Real", "Number"})
_PACKS_ARGUMENTS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_RESUMES = inspect.CO_GENERATOR | inspect.CO_COROUTINE


class Reads:
    """Follows one call of the program's code, or of a layer's. Its public methods are the kinds of `Step`.

    A step gives the value that the instruction will, where that takes no call of the program's code. Otherwise it gives
    UNKNOWN and releases its operands.
    """

    def __init__(self, lookup: Lookup, code: CodeType, is_user: bool, caller: "Reads | None") -> None:
        self._lookup, self._read_set, self._is_user, self._caller = lookup, lookup.read_set, is_user, caller
        self._blocks, registers, self._calls = bytecode.translated(code)
        self._registers = list(registers)

    def follow(self, frame: FrameType) -> None:
        """Take the steps from the frame's next instruction to the end of its line."""
        self._start = self._blocks[frame.f_lasti]
        #: By register: what the calls of this line have returned so far.
        self._returned: dict[int, Any] = {}
        self._take_steps(frame)

    def _take_steps(self, frame: FrameType) -> None:
        self._frame, self._locals = frame, frame.f_locals
        self._stored: dict[str, Any] = {}
        self._forked = False
        registers, returned = self._registers, self._returned
        # A jump back starts the line anew, and some Pythons report that from the jump itself.
        waiting, done = [self._start.offset], set()
        while waiting:
            block = self._blocks[heapq.heappop(waiting)]
            if block.offset in done or block.line not in (None, self._start.line):
                continue
            done.add(block.offset)
            for kind, result, argument, operands in block.steps:
                value = getattr(self, kind)(argument, *[registers[place] for place in operands])
                registers[result] = returned.get(result, value)
            jumps = registers[block.condition]
            self._forked |= block.jump is not None and jumps is UNKNOWN
            if block.next is not None and jumps is not True:
                heapq.heappush(waiting, block.next)
            if block.jump is not None and jumps is not False:
                heapq.heappush(waiting, block.jump)
        del self._frame, self._locals

    def give_back(self, _: Any, value: Any) -> None:
        """A container that a getter returns is followed into the rest of its caller's line."""
        caller, outer = self._caller, self._frame.f_back
        if caller and outer and self._read_set.is_tracked(value) and isinstance(value, dict | list | np.ndarray):
            step = None if self._frame.f_code.co_flags & _RESUMES else caller._calls.get(outer.f_lasti)
            # Through a function in C, such as ``map``, the value goes elsewhere.
            is_direct = step and (step.kind != "call" or _followed(caller._registers[step.operands[0]]))
            if step and is_direct and step.result not in caller._returned:
                caller._returned[step.result] = value
                return caller._take_steps(outer)
        self.release(None, value)

    def local(self, name: str) -> Any:
        if name not in self._stored:
            return self._locals.get(name, UNKNOWN)
        return self.release(None, self._stored[name], self._locals.get(name)) if self._forked else self._stored[name]

    def set_local(self, name: str, value: Any) -> None:
        if type(value) is Method or (self._forked and name in self._stored):
            self.release(None, value, self._stored.get(name))
        self._stored[name] = value

    def global_name(self, name: str) -> Any:
        return self._lookup.global_name(self._frame, name, self._is_user)

    def any_name(self, name: str) -> Any:
        is_local = name in self._locals and self._locals is not self._frame.f_globals
        return self._locals[name] if is_local else self.global_name(name)

    def attribute(self, name: str, owner: Any) -> Any:
        if type(owner) is Method:
            owner = self.release(None, owner)
        if owner is UNKNOWN:
            self._by_name(UNKNOWN, UNKNOWN if name == "__dict__" else name)
            return Method(UNKNOWN, name, None)
        return self._lookup.attribute(owner, name, self._is_user)

    def set_attribute(self, name: str, owner: Any, *value: Any) -> None:
        self.attribute(name, owner)
        self.release(None, *value, owner if isinstance(owner, dict) else None)

    def item(self, _: Any, owner: Any, key: Any) -> Any:
        if owner is NO_STATE:
            self.release(None, key)
            return owner
        value = self._lookup.item(owner, key)
        return self.release(None, owner, key) if value is None else value[0]

    def set_item(self, _: Any, *operands: Any) -> None:
        self.release(None, *operands[:-2])
        self.item(None, *operands[-2:])

    def contains(self, _: Any, key: Any, owner: Any) -> Any:
        return UNKNOWN if self._lookup.contains(owner, key) else self.release(None, owner, key)

    def identical(self, negated: bool, *pair: Any) -> Any:
        self.release(None, *(value for value in pair if type(value) is Method))
        is_known = not any(value is UNKNOWN or value is NO_STATE or type(value) is Method for value in pair)
        return (pair[0] is pair[1]) != negated if is_known and (pair[0] is None or pair[1] is None) else UNKNOWN

    def truth(self, negated: bool, value: Any) -> Any:
        if is_plain(value):
            return bool(value) != negated
        if not self._lookup.size(value, bool):
            self._read_set.release(value.owner if type(value) is Method else value)
        return UNKNOWN

    def operate(self, function: Callable[..., Any] | None, *pair: Any) -> Any:
        result = self.compute(function, *pair)
        return NO_STATE if pair[0] is NO_STATE or type(pair[0]) in (Tensor, Parameter, torch.Tensor) else result

    def compute(self, function: Callable[..., Any] | None, *operands: Any) -> Any:
        if function is not None and all(map(is_plain, operands)):
            with suppress(Exception):
                return function(*operands)
        return self.release(None, *operands)

    def import_module(self, name: str, level: Any, members: Any) -> Any:
        with suppress(ImportError, TypeError):
            name = importlib.util.resolve_name("." * level + name, self._frame.f_globals.get("__package__"))
        module = self._lookup.module(name)
        return module if members else self._lookup.module(name.partition(".")[0])

    def call(self, has_keywords: bool, function: Any, *arguments: Any) -> Any:
        if code := _followed(function):
            # It finds these in its variables.
            packs = code.co_flags & _PACKS_ARGUMENTS
            return self.release(None, *(value for value in arguments if packs or type(value) is Method))
        if not has_keywords:
            with suppress(_Otherwise):
                return self._call_known(function, arguments)
        if _is_extension(function.owner if type(function) is Method else function):
            for value in arguments:  # As a serializer does, it may read any attribute.
                self._read_set.open(value)
        self.release(None, function, *arguments)
        return NO_STATE if function is NO_STATE else UNKNOWN

    def release(self, _: Any, *values: Any) -> Any:
        """Note that code which is not followed gets `values`, and may call them or read all that they hold."""
        for value in values:
            if value is UNKNOWN or value is NO_STATE or value is None:
                continue
            function, owner = (value.function, value.owner) if type(value) is Method else (value, value)
            if self._is_user and id(function) in _REFLECTING:
                self._lookup.all_attributes(UNKNOWN)
            if self._is_user and type(value) is Method and value.name in _WRITERS and isinstance(owner, io.IOBase):
                raise Untraceable("writes to a file")
            self._read_set.refuse_use(function, owner, self._is_user, is_sure=not self._forked)
            self._read_set.release(function if function is not owner else None)
            # Layers go through a Cell's attributes only to find its Tensors and Cells.
            if self._is_user or not self._read_set.is_namespace(owner):
                self._read_set.release(owner)
        return UNKNOWN

    def _call_known(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        """The call of a function in C whose reads are known. For any other it raises `_Otherwise`."""
        if builtin := _BUILTINS.get(id(function)):
            return builtin(self, function, *arguments)
        if type(function) is Method:
            owner, name, function = function
            if name in _BY_NAME and arguments:
                # As ``object.__setattr__(self, name, value)``, or as ``super().__setattr__(name, value)``.
                return self._reflect(None, *([] if isinstance(owner, type) else [owner]), *arguments)
            if type(owner) is str and function is not None:
                return self.compute(function, owner, *arguments)
            is_lookup = function is dict.get or function is dict.setdefault
            if is_lookup and arguments and (value := self._lookup.item(owner, arguments[0])):
                self.release(None, *arguments[1:])
                return value[0]
            arguments = owner, *arguments
        if cached := self._read_set.cached_result(function, arguments):
            return cached[0]
        raise _Otherwise

    def _by_name(self, owner: Any, name: Any) -> Any:
        if type(name) is not str:
            if self._is_user:
                self._lookup.all_attributes(owner)
        elif owner is UNKNOWN:
            self._read_set.mention(name)
        else:
            return self.attribute(name, owner)
        return UNKNOWN

    def _reflect(self, function: Any, owner: Any = UNKNOWN, name: Any = UNKNOWN, *rest: Any) -> Any:
        self.release(None, *rest)
        value = self._by_name(self.release(None, owner) if type(owner) is Method else owner, name)
        if function is None:
            self.release(None, value, owner if isinstance(owner, dict) else None)
        return value if function is getattr else UNKNOWN

    def _namespace(self, function: Any, *owner: Any) -> Any:
        if function is globals:
            return self._lookup.namespace(self._frame.f_globals, "globals()")
        if not owner:
            return self.release(None, *self._locals.values())
        return self.attribute("__dict__", owner[0]) if function is vars else self._by_name(owner[0], UNKNOWN)

    def _about(self, function: Any, value: Any = UNKNOWN, *rest: Any) -> Any:
        """A built-in function that reads little or nothing of `value`."""
        if function in (isinstance, type) and self._is_user and _tracing.state.has_symbols:
            may_be_symbol = value is UNKNOWN or value is NO_STATE or isinstance(value, _tracing.SYMBOLS)
            if may_be_symbol and not _NUMBER_TYPES.isdisjoint(self._frame.f_code.co_names):
                raise Untraceable("asks whether a size is a number")
        if type(value) is Method:
            return self.release(None, value)
        if function is len and not self._lookup.size(value, len):
            raise _Otherwise
        if function is type and not rest:
            return self.attribute("__class__", value)
        if function in (str, int) or (function is type and rest):
            return self.compute(function, value, *rest)
        return UNKNOWN

    def _super(self, function: Any, *arguments: Any) -> Any:
        return self.release(None, *arguments, *(self._locals.get(name) for name in self._frame.f_code.co_varnames[:1]))

    def _next(self, function: Any, *arguments: Any) -> Any:
        if arguments[:1] and (arguments[0] is UNKNOWN or type(arguments[0]) is Method):
            self._read_set.refuse_iterators()
        raise _Otherwise

    def _import(self, function: Any, name: Any = UNKNOWN, *rest: Any) -> Any:
        if type(name) is str and name in sys.modules:
            self.import_module(name, 0, None)
        return UNKNOWN


def _followed(function: Any) -> CodeType | None:
    """The code of a function or method, if its lines are followed in turn."""
    inner = function.__func__ if type(function) is MethodType else function
    is_followed = type(inner) is FunctionType and origins.origin(inner.__code__.co_filename) is not Origin.MACHINERY
    return inner.__code__ if is_followed else None


def _is_extension(value: Any) -> bool:
    """Whether `value` is a function or an object from the C extension of a library that the program brings."""
    kind = value if type(value) is BuiltinFunctionType else type(value)
    home = sys.modules.get(getattr(kind, "__module__", None) or "")
    is_compiled = str(vars(home).get("__file__") if home else "").endswith(tuple(EXTENSION_SUFFIXES))
    return is_compiled and origins.origin_of_module(home) is Origin.USER


class _Otherwise(Exception):
    """A function is to be treated like any other that is not followed."""


_BUILTINS: dict[int, Callable[..., Any]] = {
    **dict.fromkeys(map(id, (getattr, hasattr, setattr, delattr)), Reads._reflect),
    **dict.fromkeys(map(id, (vars, dir, globals, locals)), Reads._namespace),
    **dict.fromkeys(map(id, (len, type, str, int, isinstance, issubclass, callable, id)), Reads._about),
    id(super): Reads._super,
    id(next): Reads._next,
    id(__import__): Reads._import,
}
_REFLECTING = frozenset(map(id, (getattr, hasattr, setattr, vars, operator.attrgetter, operator.methodcaller)))
