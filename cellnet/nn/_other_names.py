"""The names that MindSpore gives a network's Parameters, where they differ from cellnet's."""

from collections import Counter

from cellnet.nn.cell import Cell
from cellnet.nn.layer.container import _Container


def mindspore_names(net: Cell) -> list[dict[str, str]]:
    """For each way in which MindSpore may have named the Parameters: its name for each of ours that differs.

    There are two. A slice of a SequentialCell always keeps its members' numbers. Members of a container that was
    assigned empty lack its name, until two names clash and MindSpore renames all by their paths.
    """
    names = [parameter.name for _, parameter in net.parameters_and_names()]
    numbered: dict[str, list[str]] = {}
    extra: dict[str, int] = {}
    for place, cell in net.cells_and_names():
        if not isinstance(cell, _Container):
            continue
        for path, parameter in cell.parameters_and_names():
            name, key = parameter.name, path.partition(".")[0]
            if cell._extra_prefix and name == cell._extra_prefix + path:
                extra[name] = len(cell._extra_prefix)
            endings = f".{cell._attribute}.{path}", f".{place.rpartition('.')[2]}.{path}"
            if cell._first_numbers.get(key, key) != key and f".{name}".endswith(endings):
                numbered.setdefault(name, name.split("."))[-1 - path.count(".")] = cell._first_numbers[key]
    by_path = {name: ".".join(parts) for name, parts in numbered.items()}
    as_built = by_path | {name: by_path.get(name, name)[length:] for name, length in extra.items()}
    ways = [by_path, as_built] if extra else [by_path]
    return [_completed(way, names) for way in ways if way]


def _completed(way: dict[str, str], names: list[str]) -> dict[str, str]:
    """`way` with an optimizer's state, such as ``moments.<name>``. Names that would clash get an empty one."""
    state = (name.partition(".") for name in names)
    way = {f"{slot}.{rest}": f"{slot}.{way[rest]}" for slot, _, rest in state if rest in way} | way
    counts = Counter(way.get(name, name) for name in set(names))
    return way | {name: "" for name in names if counts[way.get(name, name)] > 1}
