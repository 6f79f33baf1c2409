"""Image files give the right pixels, and none is left out without a word."""

import io
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from torchvision.datasets.folder import pil_loader

from mers_ray import InputError
from mers_ray.data.cache import open_decoded
from mers_ray.datasets.folder import Folder
from tests.support import write_image_folder

DICOM = bytes(128) + b"DICM" + bytes(64)


def put(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def write_deep(root, train, test, ending="png", dtype=np.uint16):
    """Grey images of one value each."""
    for split, values in ("train", train), ("test", test):
        for number, value in enumerate(values):
            put(Image.fromarray(np.full((8, 8), value, dtype)), root / split / "a" / f"{number:02}.{ending}")
    return root


def brightness(dataset):
    decoded = open_decoded(dataset)
    return decoded.train.images[:, 0, 0, 0].tolist(), decoded.test.images[:, 0, 0, 0].tolist()


@pytest.mark.parametrize("ending", ["png", "tiff", "pgm"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_16_bit_files_that_use_fewer_bits(bits, ending, tmp_path):
    step = 2 ** (bits - 8)
    # Only a test image shows how many bits there are.
    write_deep(tmp_path, [10 * step, 40 * step], [2**bits - 1], ending)
    assert brightness(Folder(root=tmp_path)) == brightness(Folder(root=tmp_path, image_size=4)) == ([10, 40], [255])


def test_full_range_files_keep_their_upper_byte_and_8_bit_files_their_value(tmp_path):
    write_deep(tmp_path, [255, 4095, 20_000], [300])
    put(Image.new("L", (8, 8), 99), tmp_path / "test/a/plain.png")
    assert brightness(Folder(root=tmp_path)) == ([0, 15, 78], [1, 99])


def test_one_bright_outlier_does_not_blacken_the_rest(tmp_path):
    write_deep(tmp_path, [4000] * 20, [65_535])
    with pytest.raises(InputError, match=r"^data.root: 20 of the 21 16-bit images .* 4,000, but .*test/a/00\.png"):
        open_decoded(Folder(root=tmp_path))


@pytest.mark.parametrize("value", [-1000, 70_000])
def test_values_outside_16_bits_are_refused(value, tmp_path):
    write_deep(tmp_path, [100, value], [200], "tiff", np.int32)
    with pytest.raises(InputError, match=rf"01\.tiff .*values run from {value:,}"):
        open_decoded(Folder(root=tmp_path))


def write_deep_colour(root, value):
    """Pillow does not write 16-bit colour."""
    rows = (b"\0" + np.full(8 * 3, value, ">u2").tobytes()) * 8
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"]
    body = b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    for split in "train", "test":
        (root / split / "a").mkdir(parents=True)
        (root / split / "a" / "0.png").write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    return root


def test_16_bit_colour_is_refused_unless_it_has_the_full_range(tmp_path):
    assert brightness(Folder(root=write_deep_colour(tmp_path / "full", 200 * 256))) == ([200], [200])
    with pytest.raises(InputError, match=r"use only 12 bits. With colour .* Save them with 8 bits"):
        open_decoded(Folder(root=write_deep_colour(tmp_path / "dark", 4095)))


def test_decoding_that_carries_on_keeps_to_one_scale(tmp_path):
    write_deep(tmp_path, [1000], [800])
    (tmp_path / "test/a/00.png").rename(tmp_path / "test/a/01.png")
    put(Image.effect_noise((8, 8), 50), broken := tmp_path / "test/a/00.png")
    broken.write_bytes(broken.read_bytes()[:60])
    with pytest.raises(InputError, match="cannot read"):  # after the training images were written, from 10 bits
        open_decoded(Folder(root=tmp_path))
    write_deep(tmp_path, [], [4095])
    assert brightness(Folder(root=tmp_path)) == ([62], [255, 50])


@pytest.mark.parametrize("ending", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_the_size_is_taken_after_the_exif_turn(orientation, ending, tmp_path):
    stored, exif = np.tile(np.arange(0, 256, 4, dtype=np.uint8), (16, 1)), Image.Exif()
    exif[0x0112] = orientation
    options = {} if ending == "tiff" else {"quality": 100}
    for split in "train", "test":
        put(Image.fromarray(stored).convert("RGB"), tmp_path / split / "a" / f"0.{ending}", exif=exif, **options)
    upright = np.rot90(stored, {3: 2, 6: -1, 8: 1}[orientation])
    image = open_decoded(Folder(root=tmp_path)).train.images[0, :, :, 0]
    assert image.shape == upright.shape
    assert np.abs(image.astype(int) - upright).max() < 4


@pytest.mark.parametrize("name", ["c.jpg?w=800", "download", "photo.php", "c.png.1", "scan.pnm"])
def test_an_image_with_an_odd_name_is_read(name, tmp_path):
    root = write_image_folder(tmp_path, classes=["ant"])
    Image.new("RGB", (8, 8), (1, 2, 3)).save(root / "train" / "ant" / name, "PNG")
    assert open_decoded(Folder(root=root)).train.images[6:, 0, 0].tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("f.dcm", DICOM, "DICOM images cannot be decoded"),
        ("IM0001", DICOM, "DICOM images cannot be decoded"),
        ("brain.nii.gz", b"\x1f\x8b", "NIfTI images cannot be decoded"),
        ("logo.svg", b"<svg/>", "vector images cannot be decoded"),
        ("c.jpg?w=800", b"<html>Not found</html>", "cannot identify image file"),
    ],
    ids=["dicom", "dicom_without_ending", "nifti", "svg", "failed_download"],
)
def test_an_image_that_cannot_be_decoded_is_refused(name, content, cause, tmp_path):
    (write_image_folder(tmp_path) / "train" / "bee" / name).write_bytes(content)
    with pytest.raises(InputError, match=f"cannot read .*bee/{name[:5]}.*{cause}.* Save it as PNG"):
        open_decoded(Folder(root=tmp_path))


def test_the_preview_in_a_raw_file_is_not_taken_for_the_photograph(tmp_path):
    Image.new("RGB", (8, 8)).save(write_image_folder(tmp_path) / "train/bee/DSC_1.NEF", "TIFF")
    with pytest.raises(InputError, match="camera raw images cannot be decoded"):
        open_decoded(Folder(root=tmp_path))


def test_a_link_that_leads_in_a_circle_does_not_repeat_images(tmp_path):
    (write_image_folder(tmp_path) / "train/bee/again").symlink_to(".")
    with pytest.raises(InputError, match=r"cannot read .*bee/again.*symbolic links"):
        open_decoded(Folder(root=tmp_path))


def test_other_files_change_nothing(tmp_path):
    before = open_decoded(Folder(root=write_image_folder(tmp_path))).key
    folder = tmp_path / "train" / "bee"
    for name in "0.png.bak", "0.png~", ".0.png":
        shutil.copy(folder / "0.png", folder / name)
    for name in "README", "0.png.json", "0.png:Zone.Identifier", "labels.npy":
        (folder / name).write_text("BM is how a bitmap starts, too")
    (folder / "0.dcm").write_bytes(DICOM)
    assert open_decoded(Folder(root=tmp_path)).key == before


def test_all_broken_files_are_named_at_once(tmp_path):
    root = write_image_folder(tmp_path, train=8)
    broken = [root / "train/ant/1.png", root / "train/dog/7.png", root / "test/bee/0.png"]
    for path in broken:
        path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(InputError, match="cannot read 3 files") as error:
        open_decoded(Folder(root=root))
    assert [line.split()[0] for line in str(error.value).splitlines()[1:]] == list(map(str, broken))

    for path in root.glob("train/*/*"):
        path.write_bytes(b"")
    with pytest.raises(InputError, match=r"and 13 more. All are listed in ") as error:
        open_decoded(Folder(root=root))
    assert len(Path(str(error.value).rpartition(" in ")[2]).read_text().splitlines()) == 33


def jpeg_with_a_mistyped_tag(image):
    """To be turned clockwise. Its resolution should be a fraction, and is text."""
    entries = struct.pack(">HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack(">HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + entries + bytes(4)
    image.rotate(90).save(content := io.BytesIO(), "JPEG", exif=exif, quality=100)
    return content.getvalue()


def png_with(image, wrong_checksum=False, **options):
    image.save(content := io.BytesIO(), "PNG", **options)
    return content.getvalue().replace(b"hello", b"jello") if wrong_checksum else content.getvalue()


def note(text):
    (info := PngImagePlugin.PngInfo()).add_text("note", text, zip=len(text) > 100)
    return info


@pytest.mark.parametrize(
    "content",
    [
        jpeg_with_a_mistyped_tag,
        lambda image: png_with(image, pnginfo=note("x" * 2**21)),
        lambda image: png_with(image, icc_profile=bytes(2**21)),
        lambda image: png_with(image, wrong_checksum=True, pnginfo=note("hello")),
        lambda image: png_with(image, exif=b"Exif\0\0not at all"),
    ],
    ids=["mistyped_exif", "outsize_text", "outsize_profile", "wrong_checksum", "no_exif_at_all"],
)
def test_sound_pixels_are_read_whatever_the_metadata(content, tmp_path):
    pixels = np.tile(np.arange(0, 256, 32, dtype=np.uint8), (8, 1))
    (write_image_folder(tmp_path, ["ant"], train=1) / "train/ant/0.png").write_bytes(content(Image.fromarray(pixels)))
    assert np.abs(open_decoded(Folder(root=tmp_path)).train.images[0, :, :, 0].astype(int) - pixels).max() < 3


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "PNG", "GIF", "TIFF"])
def test_whatever_torchvision_reads_is_read(kind, tmp_path):
    """Files with a few bytes changed at random. Most of their bytes are metadata."""
    rng, exif, root = np.random.default_rng(0), Image.Exif(), write_image_folder(tmp_path, ["ant"], train=0)
    exif.update({0x0112: 6, 0x010F: "a maker", 0x011A: 72.0, 0x0132: "2024:01:01 10:00:00"})
    frames = [Image.new("RGB", (8, 8), (value, 0, 0)) for value in (10, 200)]
    more_frames = {"save_all": True, "append_images": frames[1:]} if kind in ("GIF", "TIFF") else {}
    frames[0].save(sound := io.BytesIO(), kind, exif=exif, **more_frames)
    readable = 0
    for number in range(200):
        content = np.frombuffer(sound.getvalue(), np.uint8).copy()
        content[rng.integers(min(len(content), 250), size=2)] = rng.integers(32, size=2)
        (path := root / "train" / "ant" / f"{number}.jpg").write_bytes(content)
        try:
            with Image.open(path) as image:
                is_small = max(image.size) < 100
            readable += is_small and bool(pil_loader(path))
        except Exception:
            is_small = False
        if not is_small:
            path.unlink()
    assert len(open_decoded(Folder(root=root, image_size=8)).train.labels) == readable > 0
