"""Opening an image file. If its pixels are intact, they are read even if its metadata is damaged."""

import io
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

from PIL import ExifTags, Image

from mers_ray.common.errors import SettingError, one_line
from mers_ray.data.formats import unreadable_format

T = TypeVar("T")
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
QUARTER_TURNS = (5, 6, 7, 8)  # these swap width and height


class PackedFile(Protocol):
    """An image file inside another file, such as a cell of a table. Its `str` says where it is."""

    def read_bytes(self) -> bytes: ...

    def __fspath__(self) -> str:
        """Return the path of the file that holds the image."""


# Paths are text, since a million Path objects take seconds to make.
ImageFile = str | PackedFile


class BrokenImageError(Exception):
    """An image cannot be read. The message names the file and the cause."""


def file_bytes(file: ImageFile) -> bytes:
    return Path(file).read_bytes() if isinstance(file, str) else file.read_bytes()


def read_image(file: ImageFile, read: Callable[[Image.Image], T]) -> T:
    """Open the image, and return `read(image)`."""
    try:
        with Image.open(file if isinstance(file, str) else io.BytesIO(file.read_bytes())) as image:
            # Pillow would take the small preview of a camera's raw file for the photograph.
            if image.format in ("TIFF", "EPS", "WMF") and unreadable_format(Path(file)):
                raise Image.UnidentifiedImageError
            return read(image)
    except SettingError:  # it is about the whole data set
        raise
    except Exception as error:  # Pillow raises almost any kind for a damaged file
        with suppress(Exception), Image.open(_png_without_metadata(file_bytes(file)), formats=["PNG"]) as image:
            return read(image)
        cause = one_line(error)
        if isinstance(error, Image.UnidentifiedImageError):
            format_name = unreadable_format(Path(file))
            cause = f"{format_name} images cannot be decoded" if format_name else "cannot identify image file"
        raise BrokenImageError(f"{file} ({cause})") from error


def orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, which is 1 for an upright image and for one whose EXIF cannot be read."""
    with suppress(Exception):
        if (value := image.getexif().get(ExifTags.Base.Orientation)) in TURNS:
            return int(value)
    return 1


def upright(image: Image.Image) -> Image.Image:
    """Turn the image upright. `ImageOps.exif_transpose` would also rewrite the EXIF, and fail on a mistyped tag."""
    image.load()
    turn = TURNS.get(orientation(image))
    return image if turn is None else image.transpose(turn)


def has_more_frames(image: Image.Image) -> bool:
    if image.format in ("MPO", "PSD"):  # a phone's JPEG is an MPO file whose second frame is a preview or a depth map
        return False
    try:
        return bool(getattr(image, "is_animated", False))
    except Exception:  # a later frame is damaged
        return True


def _png_without_metadata(content: bytes) -> io.BytesIO:
    """Strip the metadata. Pillow refuses a PNG whose text or colour profile is over 1 MB or has a wrong checksum."""
    kept, start = [content[: len(PNG_SIGNATURE)]], len(PNG_SIGNATURE)
    while content.startswith(PNG_SIGNATURE) and start < len(content):
        stop = start + 12 + int.from_bytes(content[start : start + 4])  # a length, a type, the data and a checksum
        if content[start + 4 : start + 8] in PNG_PIXEL_CHUNKS:
            kept.append(content[start:stop])
        start = stop
    return io.BytesIO(b"".join(kept))
