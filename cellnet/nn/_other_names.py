"""The names that MindSpore gives a network's Parameters, where they differ from cellnet's."""

from collections import Counter
from itertools import islice

from cellnet.nn.cell import Cell
from cellnet.nn.layer.container import _Container


def mindspore_names(net: Cell) -> list[dict[str, str]]:
    """For each way in which MindSpore may have named the Parameters: its name for each of ours that differs.

    There are two. A slice of a SequentialCell always keeps its members' numbers. A member that was added to a container
    has a guessed prefix, until two names clash and MindSpore renames all by their paths.
    """
    containers = [(place, cell) for place, cell in net.cells_and_names() if isinstance(cell, _Container)]
    by_path = _kept_numbers(containers)
    as_built = dict(by_path)
    for _, container in containers:
        for key, (prefix, earlier) in container._arrivals.items():
            members = container._cells[key].parameters_and_names() if key in container._cells else ()
            # The others were renamed when the container, or its owner, was assigned.
            if names := [p.name for path, p in members if p.name == f"{prefix}{key}.{path}"]:
                guess = _guessed_prefix(container, earlier, as_built)
                as_built |= {name: guess + by_path.get(name, name).removeprefix(prefix) for name in names}
    as_built = {ours: theirs for ours, theirs in as_built.items() if ours != theirs}
    ways = [by_path] if as_built == by_path else [by_path, as_built]
    return [_completed(way, [p.name for _, p in net.parameters_and_names()]) for way in ways if way]


def _kept_numbers(containers: list[tuple[str, _Container]]) -> dict[str, str]:
    parts: dict[str, list[str]] = {}
    for place, cell in containers:
        for path, parameter in cell.parameters_and_names() if cell._first_numbers else ():
            name, key = parameter.name, path.partition(".")[0]
            if f".{name}".endswith((f".{cell._attribute}.{path}", f".{place.rpartition('.')[2]}.{path}")):
                parts.setdefault(name, name.split("."))[-1 - path.count(".")] = cell._first_numbers.get(key, key)
    return {name: ".".join(new) for name, new in parts.items() if new != name.split(".")}


def _guessed_prefix(container: _Container, count: int, theirs: dict[str, str]) -> str:
    """MindSpore's container does not know its path. It looks for the keys of its first `count` members in their names.

    With only ``0.blocks.0.weight`` to go by, it takes the last ``0``, and so names the next ``0.blocks.1.blocks...``.
    """
    firsts = (
        (key, theirs.get(parameter.name, parameter.name).split("."))
        for key, member in islice(container._cells.items(), count)
        for _, parameter in islice(member.parameters_and_names(), 1)
    )
    if not (known := list(islice(firsts, 2))):
        return ""
    first, *second = ({n for n, part in enumerate(parts) if part == key} for key, parts in known)
    agreed = first & second[0] if second else set()
    return "".join(f"{part}." for part in known[0][1][: min(agreed) if agreed else max(first, default=0)])


def _completed(way: dict[str, str], names: list[str]) -> dict[str, str]:
    """`way` with an optimizer's state, such as ``moments.<name>``. Names that would clash get an empty one."""
    state = (name.partition(".") for name in names)
    way = {f"{slot}.{rest}": f"{slot}.{way[rest]}" for slot, _, rest in state if rest in way} | way
    counts = Counter(way.get(name, name) for name in set(names))
    return way | {name: "" for name in names if counts[way.get(name, name)] > 1}
