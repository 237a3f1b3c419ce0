"""Cells that hold other Cells."""

import itertools
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from cellnet.nn._torch_module import adapt
from cellnet.nn.cell import Cell

__all__ = ["CellDict", "CellList", "SequentialCell"]


class _Container(Cell):
    #: Of a slice: the numbers that its members had in the whole, which MindSpore keeps.
    _first_numbers: Mapping[str, str] = {}

    def __init__(self, auto_prefix: bool) -> None:
        super().__init__(auto_prefix)
        #: For each member, the prefix that it got and how many members there were. MindSpore's names depend on that.
        self._arrivals: dict[str, tuple[str, int]] = {}

    def __len__(self) -> int:
        return len(self._cells)

    def _set(self, name: str, cell: Cell, prefix: str | None = None, earlier: int | None = None) -> None:
        cell = self._checked(name, cell)
        prefix = self._prefix() if prefix is None else prefix
        earlier = len(self) if earlier is None else earlier
        setattr(self, name, cell)
        if self._auto_prefix:
            self._arrivals[name] = prefix, earlier
            cell.update_parameters_name(f"{prefix}{name}.")

    def _checked(self, name: str, cell: Any) -> Cell:
        cell = adapt(cell)
        if not isinstance(cell, Cell):
            raise TypeError(f"{type(self).__name__} holds Cells, but member {name} is {cell!r}.")
        return cell

    def _prefix(self) -> str:
        """The path from the outermost Cell to here, which a member added later needs in its Parameters' names."""
        for path, parameter in self.parameters_and_names():
            return parameter.name.removesuffix(path) if parameter.name.endswith(path) else ""
        return f"{self._attribute}." if self._attribute else ""


class _Sequence(_Container):
    def __init__(self, cells: Mapping[str, Cell] | Iterable[Cell], auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        # Members that were given by name keep it when another is deleted; numbered ones move up.
        self._numbered = not isinstance(cells, Mapping)
        for name, cell in cells.items() if isinstance(cells, Mapping) else enumerate(cells):
            self._set(str(name), cell, earlier=0)

    def append(self, cell: Cell) -> None:
        """Add `cell` at the end."""
        self._extend([cell])

    def _extend(self, cells: list[Cell]) -> None:
        earlier = len(self)
        for cell in cells:
            name = next(str(n) for n in itertools.count(len(self)) if str(n) not in self._cells)
            self._set(name, cell, earlier=earlier)

    def __iter__(self) -> Iterator[Cell]:
        return iter(self._cells.values())

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._cells[self._name_at(index)]
        # The part shares its Cells with the whole, whose Parameters must keep their names.
        part = SequentialCell() if isinstance(self, SequentialCell) else CellList()
        part._auto_prefix, part._numbered = False, self._numbered
        members = list(self._cells.items())[index]
        for position, (name, cell) in enumerate(members):
            setattr(part, str(position) if self._numbered else name, cell)
        if self._numbered and isinstance(self, SequentialCell):
            part._first_numbers = {str(n): self._first_numbers.get(name, name) for n, (name, _) in enumerate(members)}
        return part

    def __setitem__(self, index: int, cell: Cell) -> None:
        self._set(self._name_at(index), cell)

    def __delitem__(self, index: int | slice) -> None:
        gone = list(self._cells)[index] if isinstance(index, slice) else [self._name_at(index)]
        self._replace([(name, cell) for name, cell in self._cells.items() if name not in gone])

    def _name_at(self, index: int) -> str:
        if not -len(self) <= index < len(self):
            raise IndexError(f"{self._describe()} has {len(self)} Cell(s), so there is none at index {index}.")
        return list(self._cells)[index]

    def _replace(self, members: list[tuple[str, Cell]]) -> None:
        prefix = self._prefix()
        if self._first_numbers:
            self._first_numbers = {str(n): self._first_numbers.get(name, name) for n, (name, _) in enumerate(members)}
        for name in list(self._cells):
            delattr(self, name)
        for position, (name, cell) in enumerate(members):
            self._set(str(position) if self._numbered else name, cell, prefix)
        # How MindSpore renames the members that move is not followed, so its keys for them may stay unused.
        self._arrivals = {}


class SequentialCell(_Sequence):
    """Calls its Cells one after the other. Give them as arguments, as a list, or as a dict by name."""

    def __init__(self, *args: Any) -> None:
        super().__init__(args[0] if len(args) == 1 and isinstance(args[0], Mapping | list | tuple) else args)

    def construct(self, input_data: Any) -> Any:
        for cell in self._cells.values():
            input_data = cell(input_data)
        return input_data

    def __getattr__(self, name: str) -> Any:
        # No property, since subclasses assign an attribute of this name.
        return list(self) if name == "cell_list" else object.__getattribute__(self, name)


class CellList(_Sequence):
    """A list of Cells whose Parameters count as its owner's. It is not called itself."""

    def __init__(self, cells: Iterable[Cell] = (), auto_prefix: bool = True) -> None:
        super().__init__(cells, auto_prefix)

    def extend(self, cells: Iterable[Cell]) -> None:
        """Add `cells` at the end."""
        self._extend(list(cells))

    def insert(self, index: int, cell: Cell) -> None:
        """Add `cell` before the member at `index`."""
        members = list(self._cells.items())
        members.insert(index, (str(index), self._checked(str(index), cell)))
        self._replace(members)

    def __iadd__(self, cells: Iterable[Cell]) -> Self:
        self.extend(cells)
        return self


class CellDict(_Container):
    """A dict of Cells whose Parameters count as its owner's. It is not called itself."""

    def __init__(self, cells: Any = (), auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        self.update(cells)

    def __getitem__(self, key: str) -> Any:
        return self._cells[key]

    def __setitem__(self, key: str, cell: Cell) -> None:
        if not isinstance(key, str):
            raise TypeError(f"A key of a CellDict must be a string, but got {key!r}.")
        if not key or "." in key or (hasattr(self, key) and key not in self._cells):
            raise KeyError(f"A CellDict cannot have the key {key!r}, which is empty, has a dot or is an attribute.")
        self._set(key, cell)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __contains__(self, key: Any) -> bool:
        return key in self._cells

    def keys(self) -> KeysView[str]:
        """The names, in the order in which they were added."""
        return self._cells.keys()

    def values(self) -> ValuesView[Cell]:
        """The Cells."""
        return self._cells.values()

    def items(self) -> ItemsView[str, Cell]:
        """The names with their Cells."""
        return self._cells.items()

    def update(self, cells: Any) -> None:
        """Add the Cells of a dict, or of (name, Cell) pairs."""
        for key, cell in dict(cells).items():
            self[key] = cell

    def pop(self, key: str) -> Cell:
        """Remove the Cell at `key`, and return it."""
        cell = self._cells[key]
        delattr(self, key)
        return cell

    def clear(self) -> None:
        """Remove all Cells."""
        for key in list(self):
            self.pop(key)
