"""Cells that hold other Cells in order."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from cellnet.nn.cell import Cell

__all__ = ["CellList", "SequentialCell"]


class _Sequence(Cell):
    def __init__(self, cells: Mapping[str, Cell] | Iterable[Cell], auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        for name, cell in cells.items() if isinstance(cells, Mapping) else enumerate(cells):
            self._set(str(name), cell)

    def append(self, cell: Cell) -> None:
        """Add `cell` at the end."""
        self._set(str(len(self)), cell)

    def __len__(self) -> int:
        return len(self._cells)

    def __iter__(self) -> Iterator[Cell]:
        return iter(self._cells.values())

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return list(self)[index]
        # The part shares its Cells with the whole, whose Parameters must keep their names.
        part = SequentialCell() if isinstance(self, SequentialCell) else CellList()
        part._auto_prefix = False
        for cell in list(self)[index]:
            part.append(cell)
        return part

    def __setitem__(self, index: int, cell: Cell) -> None:
        self._set(list(self._cells)[index], cell)

    def _set(self, name: str, cell: Cell) -> None:
        if not isinstance(cell, Cell):
            raise TypeError(f"{type(self).__name__} holds Cells, but member {name} is {cell!r}.")
        prefix = self._prefix()
        setattr(self, name, cell)
        if self._auto_prefix:
            cell.update_parameters_name(f"{prefix}{name}.")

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


class CellList(_Sequence):
    """A list of Cells whose Parameters count as its owner's. It is not called itself."""

    def __init__(self, cells: Iterable[Cell] = (), auto_prefix: bool = True) -> None:
        super().__init__(cells, auto_prefix)

    def extend(self, cells: Iterable[Cell]) -> None:
        """Add `cells` at the end."""
        for cell in cells:
            self.append(cell)
