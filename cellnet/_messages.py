"""How cellnet speaks to the user: warnings, notices and hints."""

import difflib
import os
import warnings
from collections.abc import Iterable

PACKAGE_DIR = os.path.dirname(__file__) + os.sep

#: Where `report` writes. The pytest plugin points it past pytest's capture.
report_descriptor = 2


class CellnetWarning(UserWarning):
    """The program runs, but more slowly than it could or not as its author may think."""


def warn(message: str) -> None:
    """Issue a warning at the innermost line outside cellnet."""
    import traceback

    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
    depth = next((n for n, name in enumerate(files) if not name.startswith(PACKAGE_DIR)), 0)
    warnings.warn(message, CellnetWarning, stacklevel=depth + 2)


def report(message: str) -> None:
    """Write to standard error in one piece, so that the lines of several ranks do not mix."""
    os.write(report_descriptor, f"cellnet: {message}\n".encode(errors="backslashreplace"))


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest of `known`, or nothing."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
