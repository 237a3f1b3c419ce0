"""Finds and decodes image files."""

import contextlib
import io
import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cellnet import _messages
from cellnet._io.data_error import DataError

if TYPE_CHECKING:
    from PIL.Image import Image

_EXTENSIONS = (
    ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp",
)  # fmt: skip
#: Pillow knows more, and hands one of them to another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
#: A blank PNG at one bit a pixel has this many for each of its bytes. A larger image than `_SMALL` cannot have more.
_PIXELS_A_BYTE, _SMALL = 8 * 1032, 1 << 22
#: Fractions that all stay below this are hardly meant as 0 to 255.
_DARKEST = 32


class FileBytes(np.ndarray):
    """A file's content, which knows its path so that a later error can name it."""

    path: Path | None = None


def find_classes(
    folder: Path, extensions: Sequence[str] | None, names: Collection[str] | None
) -> dict[str, list[Path]]:
    """The image files of each class, in an order that does not depend on the file system."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder. Name the one that has a folder of images for each class.")
    endings = endings_of(extensions)
    try:
        found = [entry.name for entry in _entries(folder) if entry.is_dir()]
        for name in names or ():
            if name not in found:
                raise DataError(f"{folder / name} is missing, but class_indexing names it. Correct or remove that key.")
        return {name: list(_files(folder / name, endings)) for name in found if not names or name in names}
    except OSError as error:
        raise DataError(f"{error.filename} cannot be read: {error.strerror}.") from None


def endings_of(extensions: Sequence[str] | None) -> tuple[str, ...]:
    extensions = [extensions] if isinstance(extensions, str) else extensions or _EXTENSIONS
    return tuple("." + extension.lower().lstrip(".") for extension in extensions)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """Without what file managers, archivers and notebooks leave behind."""
    litter = ("__MACOSX", "__pycache__", "@eaDir", "lost+found")
    with os.scandir(folder) as entries:
        return sorted((e for e in entries if e.name[0] != "." and e.name not in litter), key=lambda entry: entry.name)


def _files(folder: Path, endings: tuple[str, ...], above: tuple[Path, ...] = ()) -> Iterator[Path]:
    real = folder.resolve()
    if any(outer.is_relative_to(real) for outer in above):  # A link that leads back up.
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _files(folder / entry.name, endings, (*above, real))
        elif entry.name.lower().endswith(endings):
            yield folder / entry.name


def read_file(path: Path) -> FileBytes:
    try:
        content = np.fromfile(path, np.uint8).view(FileBytes)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from None
    content.path = path
    return content


def decode(content: Any, keep_grey: bool = False) -> "Image":
    """The upright image in the bytes of a file: RGB, or with `keep_grey` grey if it was stored so."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    if not isinstance(content, np.ndarray) or not (content.dtype.kind == "S" or content.ndim == content.itemsize == 1):
        kind = f"an array of shape {content.shape}" if isinstance(content, np.ndarray) else type(content).__name__
        raise TypeError(f"Decode takes the bytes of an image file, but got {kind}. Is it decoded already?")
    name = getattr(content, "path", None) or "The input of Decode"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of odd metadata, which is not used.
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            image: Image.Image = Image.open(io.BytesIO(content.tobytes()), formats=_FORMATS)
            if image.width * image.height > max(_SMALL, _PIXELS_A_BYTE * content.nbytes):
                raise ValueError(f"it claims {image.width} x {image.height} pixels in {content.nbytes} bytes")
            image.load()
            # The pixels are sound by now, and damaged metadata is no reason to lose them.
            with contextlib.suppress(Exception):
                ImageOps.exif_transpose(image, in_place=True)
            is_deep = image.mode[0] in "IF"  # Pillow would clip these at 255.
            mode = "L" if keep_grey and (is_deep or image.mode in ("1", "L", "LA")) else "RGB"
            if not is_deep:
                return image if image.mode == mode else image.convert(mode)
            # Older versions of Pillow give a 16-bit PNG the mode of 32 bits.
            pixels = np.asarray(image, np.uint16 if image.mode == "I" and image.format != "TIFF" else None)
    except UnidentifiedImageError:
        raise DataError(f"{name} is not an image in any of {', '.join(_FORMATS)}. Replace or remove it.") from None
    except Exception as error:  # Pillow's decoders raise errors of many types.
        raise DataError(f"{name} is cut off, damaged or too large ({error}). Replace or remove it.") from None
    return Image.fromarray(_eight_bits(pixels, name)).convert(mode)


def _eight_bits(pixels: np.ndarray, name: Path | str) -> np.ndarray:
    """Grey pixels of 16 or 32 bits. They are never stretched to their own range, which differs from image to image."""
    low, high = pixels.min(), pixels.max()
    fix = "Save it with 8 bits, or read and scale it yourself in a GeneratorDataset."
    if pixels.itemsize == 2:
        if 0 < high < 256:
            place = f"An image in {name.parent}" if isinstance(name, Path) else name
            _messages.warn_once(f"{place} has 16 bits but no value above 255, so it decodes to black. {fix}")
        return (pixels >> 8).astype(np.uint8)
    is_float = pixels.dtype.kind == "f"
    if is_float and 0 <= low <= high <= 1:
        return np.rint(pixels * 255).astype(np.uint8)
    if 0 <= low <= high <= 255 and (high >= _DARKEST or np.array_equal(pixels, np.rint(pixels))):
        return np.rint(pixels).astype(np.uint8)
    raise DataError(
        f"{name} has {'floats' if is_float else 'integers'} from {low:g} to {high:g}, so it is not clear which value "
        f"is white. Decoding takes 0 to 255{', or 0 to 1' * is_float}. {fix}"
    )
