"""Telling image files from other files."""

import re
from pathlib import Path

from PIL import Image

IMAGE_ENDINGS = frozenset(
    f".{ending}"
    for ending in "avif bmp gif jfif jp2 jpe jpeg jpg pbm pgm png ppm tga tif tiff webp".split()  # noqa: SIM905
)
CAMERA_RAW_ENDINGS = (".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw")
# Images that Pillow cannot decode. They are refused, since skipping them would lose data.
UNREADABLE_ENDINGS = {
    **dict.fromkeys(CAMERA_RAW_ENDINGS, "camera raw"),
    **dict.fromkeys((".heic", ".heif", ".hif"), "HEIC"),
    **dict.fromkeys((".dcm", ".dicom", ".ima"), "DICOM"),
    **dict.fromkeys((".nii", ".nii.gz"), "NIfTI"),
    **dict.fromkeys((".mha", ".mhd", ".nrrd"), "medical volume"),
    **dict.fromkeys((".czi", ".lif", ".nd2", ".ndpi", ".svs"), "microscope"),
    **dict.fromkeys((".emf", ".eps", ".svg", ".wmf"), "vector"),
    ".exr": "OpenEXR",
    ".jxl": "JPEG XL",
    ".jxr": "JPEG XR",
}
# Scanners and downloads may leave such files without an ending. Each entry is an offset, a signature and a format.
UNREADABLE_SIGNATURES = ((128, b"DICM", "DICOM"), (4, b"ftyphei", "HEIC"), (4, b"ftypmif1", "HEIC"))
SIGNATURE_BYTES = 132
# These are skipped unopened: there may be an annotation file for every image, and a backup would repeat its image.
SKIPPED_ENDINGS = (".csv", ".json", ".txt", ".xml", ".xmp", ".yaml", ".bak", ".orig", "_original", "~")
# Pillow identifies these formats too, but they hold other data, or have no signature and so match by chance.
DOUBTFUL_FORMATS = frozenset({"BUFR", "CUR", "GBR", "GRIB", "HDF5", "IM", "IMT", "IPTC", "MPEG", "SPIDER", "TGA"})
NAME_WITH_QUERY = re.compile(r"(\.\w+)[?#&]")  # as in `cat.jpg?w=800`


def has_image_ending(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_ENDINGS


def is_image(path: Path) -> bool:
    """Whether the file is an image, by its name or else by its content. We may be unable to decode it."""
    if has_image_ending(path.name):
        return True
    name = path.name.lower()
    if name.endswith(SKIPPED_ENDINGS) or not path.is_file():
        return False
    if unreadable_format(path) or _pillow_identifies(path):
        return True
    # A failed download is a broken image. It is refused when it is decoded, as any other is.
    return path.suffix.lower() not in (".htm", ".html") and not IMAGE_ENDINGS.isdisjoint(NAME_WITH_QUERY.findall(name))


def unreadable_format(path: Path) -> str | None:
    """The name of the file's format, if that is an image format which Pillow cannot decode."""
    for ending, format_name in UNREADABLE_ENDINGS.items():
        if path.name.lower().endswith(ending):
            return format_name
    with path.open("rb") as file:
        start = file.read(SIGNATURE_BYTES)
    for offset, signature, format_name in UNREADABLE_SIGNATURES:
        if start.startswith(signature, offset):
            return format_name
    return None


def _pillow_identifies(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return image.format not in DOUBTFUL_FORMATS
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError, NotImplementedError):
        return False
