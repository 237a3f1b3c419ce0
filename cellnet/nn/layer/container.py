"""Cells that hold other Cells in order."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from cellnet.nn._torch_module import adapt
from cellnet.nn.cell import Cell

__all__ = ["CellList", "SequentialCell"]


class _Sequence(Cell):
    def __init__(self, cells: Mapping[str, Cell] | Iterable[Cell], auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        # Members that were given by name keep it when another is deleted; numbered ones move up.
        self._numbered = not isinstance(cells, Mapping)
        for name, cell in cells.items() if isinstance(cells, Mapping) else enumerate(cells):
            self._set(str(name), cell)

    def append(self, cell: Cell) -> None:
        """Add `cell` at the end."""
        self._set(next(str(n) for n in itertools.count(len(self)) if str(n) not in self._cells), cell)

    def __len__(self) -> int:
        return len(self._cells)

    def __iter__(self) -> Iterator[Cell]:
        return iter(self._cells.values())

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._cells[self._name_at(index)]
        # The part shares its Cells with the whole, whose Parameters must keep their names.
        part = SequentialCell() if isinstance(self, SequentialCell) else CellList()
        part._auto_prefix, part._numbered = False, self._numbered
        for position, (name, cell) in enumerate(list(self._cells.items())[index]):
            setattr(part, str(position) if self._numbered else name, cell)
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
        for name in list(self._cells):
            delattr(self, name)
        for position, (name, cell) in enumerate(members):
            self._set(str(position) if self._numbered else name, cell, prefix)

    def _set(self, name: str, cell: Cell, prefix: str | None = None) -> None:
        cell = self._checked(name, cell)
        prefix = self._prefix() if prefix is None else prefix
        setattr(self, name, cell)
        if self._auto_prefix:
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
        for cell in list(cells):
            self.append(cell)

    def insert(self, index: int, cell: Cell) -> None:
        """Add `cell` before the member at `index`."""
        members = list(self._cells.items())
        members.insert(index, (str(index), self._checked(str(index), cell)))
        self._replace(members)

    def __iadd__(self, cells: Iterable[Cell]) -> Self:
        self.extend(cells)
        return self
