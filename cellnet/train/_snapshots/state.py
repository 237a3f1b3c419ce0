"""Takes the state out of the objects of a run, and puts it back in place."""

import functools
import json
import random
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from cellnet import _config
from cellnet._io.snapshot_folder import State
from cellnet._io.stored_tensors import checksum
from cellnet._metrics import Metric
from cellnet.common import Parameter, Tensor, _plain_data
from cellnet.common._plain_data import NotPlain, Tensors
from cellnet.common._wrapping import wrap
from cellnet.compiler._shared import CACHES, Census
from cellnet.dataset import Dataset
from cellnet.nn import Cell, TrainOneStepCell
from cellnet.nn._shared import ListedRate, whole
from cellnet.ops._shared import _stream, _streams
from cellnet.train._callback_protocol import Callback
from cellnet.train._snapshots import python_state

Action = Callable[[], Any]

_NAMED_DIFFERENCES = 3
_ARRAYS = (Tensor, torch.Tensor, np.ndarray)


class Mismatch(ValueError):
    """The state is that of other objects."""


class Keeper:
    """The state of `objects`, by their names. Those in `optional` may be new, or have been left out."""

    def __init__(self, objects: dict[str, Any], optional: dict[str, Any]) -> None:
        self._objects, self._optional = objects, dict(optional)
        for name, value in objects.items():
            for place, leaf in _leaves(value, name):
                self._optional |= python_state.used_by(leaf, place)
        # The settings of a callback or a Cell are today's. Only what changes from now on is its state.
        self._settings: dict[tuple[int, str], tuple[Any, str | None]] = {}
        self._note_settings(objects | self._optional, set())
        #: The counts that decide which calls are compiled, also those of functions that are not among the objects.
        self.census = Census(_paths(objects | self._optional))
        self._with_settings = False
        self._seen: set[int] = set()
        self._tensors: Tensors = {}

    def check(self) -> None:
        """Raise now what would otherwise be raised by the first snapshot."""
        for name, value in self._objects.items():
            if not (_is_object(value) or isinstance(value, (dict, list, *_ARRAYS))):
                raise TypeError(
                    f"Snapshot: {name} is a {type(value).__name__}, which cannot be restored in place. Put a number in "
                    "a dict, or give your class state_dict and load_state_dict methods."
                )
        for _, leaf in _leaves(self._objects | self._optional, ""):
            for _, parameter in leaf.parameters_and_names() if isinstance(leaf, Cell) else [("", leaf)]:
                if isinstance(parameter, Parameter):
                    parameter.to_torch()  # One that is no tensor of a fixed size raises.

    def start_steps(self) -> None:
        """Let the train steps give all ranks rank 0's Parameters now. Their first call would undo a restore."""
        for _, leaf in _leaves(self._objects | self._optional, ""):
            for _, cell in list(leaf.cells_and_names()) if isinstance(leaf, Cell) else ():
                if isinstance(cell, TrainOneStepCell) and cell._parallelism is None:
                    cell._start()

    def keeps_a_dataset(self) -> bool:
        return any(isinstance(leaf, Dataset) for _, leaf in _leaves(self._objects, ""))

    def capture(self, with_settings: bool = False) -> State:
        """Sharded state is gathered, so that any job can resume from it. All ranks therefore call this together."""
        self._seen, self._tensors, self._with_settings = set(), {}, with_settings
        try:
            objects = {name: self._capture(value, name) for name, value in (self._objects | self._optional).items()}
        except NotPlain as error:
            raise TypeError(
                f"Snapshot: {error}, which a snapshot cannot hold. Keep numbers, strings, arrays and tensors, in "
                "lists, tuples and dicts."
            ) from None
        tensors, self._tensors = self._tensors, {}
        streams = _plain_data.encode(_random_state(), "random", tensors)
        return State({"objects": objects, "random": streams, "graphs": self.census.state()}, tensors)

    def plan(self, state: State) -> list[Action]:
        """What puts `state` back. It changes nothing yet, and raises `Mismatch` if the state does not fit."""
        self._seen, self._tensors, saved = set(), state.tensors, state.tree["objects"]
        if missing := [name for name in self._objects if name not in saved]:
            raise Mismatch(f"it has no {missing[0]!r}, only {', '.join(map(repr, saved))}")
        everything = (self._objects | self._optional).items()
        actions: list[Action] = [functools.partial(self.census.restore, state.tree.get("graphs", {}))]
        actions += [a for name, value in everything if name in saved for a in self._plan(value, saved[name], name)]
        if state.tree["random"] is not None:
            actions.append(
                functools.partial(_set_random_state, _plain_data.decode(state.tree["random"], state.tensors))
            )
        self._tensors = {}
        return actions

    def _note_settings(self, value: Any, seen: set[int]) -> None:
        for _, leaf in _leaves(value, ""):
            owners = [(leaf, _members(leaf))] if isinstance(leaf, Callback) else _attributes(leaf, seen).values()
            for owner, members in owners:
                self._settings |= {(id(owner), name): (member, _digest(member)) for name, member in members.items()}
                self._note_settings({name: m for name, m in members.items() if not _holds_callback(m)}, seen)

    def _capture(self, value: Any, path: str) -> dict[str, Any]:
        if isinstance(value, Cell | Parameter) or CACHES in getattr(value, "__dict__", ()):
            parameters = self._parameters(value)
            self._tensors |= {f"{path}/{name}": _plain_data.copy(whole(p)) for name, p in parameters.items()}
            trained = {name: parameter.requires_grad for name, parameter in parameters.items()}
            changed = {
                place: dict(self._capture_members(owner, members, f"{path}/attributes/{place}"))
                for place, (owner, members) in _attributes(value, self._seen).items()
            }
            attributes = {place: members for place, members in changed.items() if members}
            tables = [name for name, parameter in parameters.items() if parameter._cellnet_looked_up]
            saved = {"parameters": trained, "attributes": attributes}
            return saved | {"tables": tables} if tables else saved
        if access := _access(value):
            return {"state": _plain_data.encode(access[0](), path, self._tensors)}
        if members := _members(value):
            return {"members": dict(self._capture_members(value, members, path))}
        return {"members": {}} if _is_object(value) else {"value": _plain_data.encode(value, path, self._tensors)}

    def _capture_members(self, owner: Any, members: dict[str, Any], path: str) -> Iterator[tuple[str, Any]]:
        for name, member in members.items():
            first, digest = self._settings.get((id(owner), name), (None, None))
            if not self._with_settings and digest is not None and digest == _digest(member):
                continue
            seen = set(self._seen) if isinstance(member, dict | list | tuple) else self._seen
            try:
                saved = self._capture(member, f"{path}/{name}")
            except NotPlain:
                if isinstance(owner, dict | list | tuple):
                    raise
                self._seen = seen
            else:
                # Whoever shares a tensor that was changed in place must get its values too.
                yield name, saved | {"in_place": True} if member is first and isinstance(member, _ARRAYS) else saved

    def _plan(self, value: Any, saved: dict[str, Any], path: str) -> Iterator[Action]:
        if "parameters" in saved:
            yield from self._plan_parameters(value, saved, path)
        elif "state" in saved:
            if not (access := _access(value)):
                raise Mismatch(f"its {path} is no {type(value).__name__}")
            yield functools.partial(access[1], _plain_data.decode(saved["state"], self._tensors))
        elif "members" in saved:
            yield from self._plan_members(value, _members(value), saved["members"], path)
        else:
            yield _overwriting(value, _plain_data.decode(saved["value"], self._tensors), path)

    def _plan_members(self, owner: Any, members: dict[str, Any], saved: dict[str, Any], path: str) -> Iterator[Action]:
        for name, member in saved.items():
            if "value" not in member:
                yield from self._plan(members[name], member, f"{path}/{name}") if name in members else ()
                continue
            value = _plain_data.decode(member["value"], self._tensors)
            if member.get("in_place") and _is_like(members.get(name), value):
                yield _overwriting(members[name], value, path)
                yield functools.partial(setattr, owner, name, members[name])
            else:
                yield functools.partial(_assign, owner, name, value)

    def _plan_parameters(self, value: Any, saved: dict[str, Any], path: str) -> Iterator[Action]:
        parameters = self._parameters(value)
        stored = {name: self._tensors[f"{path}/{name}"] for name in saved["parameters"]}
        # A list of rates is as long as the run, which another number of epochs or ranks changes. Today's then holds.
        cells = [cell for _, cell in value.cells_and_names()] if isinstance(value, Cell) else []
        listed = {id(cell.learning_rate) for cell in cells if isinstance(cell, ListedRate)}
        for name, parameter in parameters.items():
            if id(parameter) in listed and name in stored and stored[name].shape != parameter.shape:
                stored[name] = parameter._storage.clone()
        differences = [
            *(
                f"{name!r} is {_kind(stored[name])} there and {_kind(parameter._storage)} here"
                for name, parameter in parameters.items()
                if name in stored and _kind(stored[name]) != _kind(parameter._storage)
            ),
            *(f"it lacks {name!r}" for name in parameters if name not in stored),
            *(f"it has {name!r} too" for name in stored if name not in parameters),
        ]
        if differences:
            rest = len(differences) - _NAMED_DIFFERENCES
            more = f", and {rest} more" if rest > 0 else ""
            raise Mismatch(
                f"it is of another network or optimizer: {'; '.join(differences[:_NAMED_DIFFERENCES])}{more}"
            )
        for name, parameter in parameters.items():
            yield functools.partial(_restore, parameter, stored[name])
            yield functools.partial(setattr, parameter, "requires_grad", saved["parameters"][name])
        for name in saved.get("tables", ()):  # Otherwise a step that looks nothing up would move all rows.
            yield functools.partial(setattr, parameters[name], "_cellnet_looked_up", True)
        if "traces" in saved:
            yield functools.partial(self.census.restore_traces, value, saved["traces"])
        for place, (owner, members) in _attributes(value, self._seen).items():
            changed = saved.get("attributes", {}).get(place, {})
            yield from self._plan_members(owner, members, changed, f"{path}/attributes/{place}")

    def _parameters(self, value: Any) -> dict[str, Parameter]:
        """Those that no earlier object has, by their names or, where those repeat, by their paths."""
        pairs = (
            value.parameters_and_names() if isinstance(value, Cell) else [("", value)] * isinstance(value, Parameter)
        )
        new = [(path, parameter) for path, parameter in pairs if id(parameter) not in self._seen]
        self._seen.update(id(parameter) for _, parameter in new)
        counts = Counter(parameter.name for _, parameter in new)
        return {p.name if counts[p.name] == 1 else f"{p.name} at {path}": p for path, p in new}


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """The objects in nested dicts and lists, with their paths."""
    if isinstance(value, dict | list | tuple):
        for name, member in _members(value).items():
            yield from _leaves(member, f"{path}/{name}")
    else:
        yield path, value


def _paths(objects: dict[str, Any]) -> dict[int, str]:
    """By id, where each object and each Cell in one first comes."""
    paths: dict[int, str] = {}
    for path, leaf in _leaves(objects, ""):
        for place, owner in leaf.cells_and_names() if isinstance(leaf, Cell) else [("", leaf)] * _is_object(leaf):
            paths.setdefault(id(owner), f"{path}/{place}".strip("/"))
    return paths


def _attributes(value: Any, seen: set[int]) -> dict[str, tuple[Any, dict[str, Any]]]:
    """`python_state.attributes` of each Cell in `value` that is not in `seen` yet, by its path."""
    cells = value.cells_and_names() if isinstance(value, Cell) else ()
    new = {place: cell for place, cell in cells if id(cell) not in seen}
    seen.update(map(id, new.values()))
    return {place: python_state.attributes(cell) for place, cell in new.items()}


def _is_object(value: Any) -> bool:
    """Whether `value` has state that goes back into it, as opposed to data that replaces it."""
    if isinstance(value, int | float | str):
        return False
    if isinstance(value, dict | list | tuple):
        return any(map(_is_object, value.values() if isinstance(value, dict) else value))
    known = isinstance(value, Cell | Parameter | Callback | Metric) or CACHES in getattr(value, "__dict__", ())
    return known or _access(value) is not None


def _access(value: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    """The functions that get and set the state of `value`."""
    if isinstance(value, np.random.Generator):
        return lambda: value.bit_generator.state, functools.partial(setattr, value.bit_generator, "state")
    if isinstance(value, Dataset):
        origin = vars(value._stage.facts.origin)
        return origin.copy, lambda saved: origin.update({"shares_draws": False} | saved)
    for getter, setter in ("state_dict", "load_state_dict"), ("get_state", "set_state"), ("getstate", "setstate"):
        if hasattr(type(value), getter) and hasattr(type(value), setter):
            return getattr(value, getter), getattr(value, setter)
    return None


def _members(value: Any) -> dict[str, Any]:
    if isinstance(value, Callback | Metric):
        # A callback may know the others, and they it.
        return {name: member for name, member in vars(value).items() if not _holds_callback(member)}
    if isinstance(value, dict | list | tuple) and _is_object(value):
        return {str(key): item for key, item in (value.items() if isinstance(value, dict) else enumerate(value))}
    return {}


def _holds_callback(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_callback, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Callback)


def _restore(parameter: Parameter, data: torch.Tensor) -> None:
    # Starting the train steps, which comes between the plan and this, may shard it.
    parameter._storage.copy_(data)


def _assign(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, dict):
        owner[next((key for key in owner if str(key) == name), name)] = value
    elif isinstance(owner, list):
        owner[int(name) : int(name) + 1] = [value]
    elif not isinstance(owner, tuple):
        current = vars(owner).get(name)
        if current is not None and _digest(current) == _digest(value):
            return
        # The program may hold the list that it gave to its callback, and a dict may be a defaultdict.
        if any(isinstance(current, kind) and isinstance(value, kind) for kind in (dict, list)):
            _overwriting(current, value, name)()
        else:
            setattr(owner, name, value)


def _overwriting(target: Any, value: Any, path: str) -> Action:
    if isinstance(target, dict) and isinstance(value, dict):
        return lambda: (target.clear(), target.update(value))  # type: ignore[func-returns-value]
    if isinstance(target, list) and isinstance(value, list):
        return functools.partial(target.__setitem__, slice(None), value)
    if not _is_like(target, value):
        raise Mismatch(f"its {path} has another type or shape")

    @torch.no_grad()
    def overwrite() -> None:
        # One that is the same may be read-only.
        if _digest(target) != _digest(value):
            target[...] = value

    return overwrite


def _is_like(target: Any, value: Any) -> bool:
    return type(target) is type(value) and target.shape == value.shape


def _digest(value: Any) -> str | None:
    """Something that changes with plain data."""
    tensors: Tensors = {}
    try:
        return json.dumps([_plain_data.encode(value, "", tensors), *map(checksum, tensors.values())])
    except NotPlain:
        return None


def _kind(data: torch.Tensor) -> str:
    return f"{wrap(data).dtype} {tuple(data.shape)}"


def _random_state() -> dict[str, Any]:
    device = _config.device()
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(),
        "torch": torch.get_rng_state(),
        "gpu": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        "seeded": {(seed, where.type): stream.get_state() for (seed, where), stream in _streams.items()},
    }


def _set_random_state(state: dict[str, Any]) -> None:
    device = _config.device()
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if device.type == "cuda" and state["gpu"] is not None:
        torch.cuda.set_rng_state(state["gpu"], device)
    _streams.clear()
    for (seed, kind), stream in state["seeded"].items():
        if kind == device.type:
            _stream(seed)["generator"].set_state(stream)
