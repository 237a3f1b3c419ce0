"""The types and shapes of a TFRecord dataset's columns."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cellnet import _checks
from cellnet._io.data_error import DataError
from cellnet._io.record_files import is_shape, reading

_TYPES = (
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32", "float64",
    "string",
)  # fmt: skip


class Schema:
    """Columns with a type and a shape each, from `add_column` or from a JSON file.

    >>> schema = Schema()
    >>> schema.from_json({"numRows": 100, "columns": {"ids": {"type": "int64", "rank": 1, "shape": [128]}}})
    >>> schema.columns
    [{'name': 'ids', 'rank': 1, 'shape': [128], 'type': 'int64'}]
    """

    def __init__(self, schema_file: str | os.PathLike[str] | None = None) -> None:
        self.columns: list[dict[str, Any]] = []
        #: The most rows to read, or 0 for all.
        self.num_rows = 0
        if schema_file is not None:
            with reading(path := Path(schema_file).expanduser()):
                content = path.read_bytes()
            try:
                self.from_json(json.loads(content))
            except (ValueError, TypeError, RecursionError) as error:
                raise DataError(f"{path} is no valid schema file. {error}") from None

    def add_column(self, name: str, de_type: Any, shape: Sequence[int] | None = None) -> None:
        """Add a column of a dtype or a dtype's name. The shape ``[]`` is a scalar, and none is one axis of any size."""
        if not isinstance(name, str) or any(column["name"] == name for column in self.columns):
            raise ValueError(f"Schema: each column needs a name of its own, but got {name!r}.")
        if shape is not None and not is_shape(shape):
            raise ValueError(f"Schema: the shape of {name!r} must be a list of sizes with at most one -1, not {shape}.")
        kind = _checks.choice("Schema", f"the type of {name!r}", str(de_type).lower(), _TYPES)
        axes = {"rank": 1} if shape is None else {"rank": len(shape), "shape": list(map(int, shape))}
        self.columns.append({"name": name, **axes, "type": kind})

    def parse_columns(self, columns: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Replace the columns by a list of dicts with ``name``, ``type`` and ``shape``, or a dict of them by name."""
        try:
            if isinstance(columns, Mapping):
                columns = [{**columns[name], "name": name} for name in sorted(columns)]
            found = [(c["name"], c["type"], c.get("shape", [] if c.get("rank") == 0 else None)) for c in columns]
        except (TypeError, KeyError):
            raise ValueError(
                f"Schema: each column is a dict with a name and a type, but got {columns!r:.80}."
            ) from None
        self.columns = []
        for column in found:
            self.add_column(*column)

    def from_json(self, json_obj: Mapping[str, Any]) -> None:
        """Take the ``columns``, and ``numRows`` if it is there, from a dict."""
        if not isinstance(json_obj, Mapping) or "columns" not in json_obj:
            raise ValueError(f'Schema: it must be a dict with "columns", but got {json_obj!r:.80}.')
        self.parse_columns(json_obj["columns"])
        self.num_rows = _checks.integer("Schema", "numRows", json_obj.get("numRows", 0), 0)

    def to_json(self) -> str:
        """The text of a schema file."""
        return json.dumps({"columns": self.columns} | ({"numRows": self.num_rows} if self.num_rows else {}), indent=2)
