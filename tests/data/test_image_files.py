"""Image files give the right pixels, and none is left out without a word."""

import json
import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from mers_ray import InputError
from mers_ray.data.base import cache_folder
from mers_ray.data.decoded import open_decoded, source_key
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


def test_images_that_an_earlier_release_decoded_are_not_served(tmp_path):
    misread = open_decoded(Folder(root=write_deep(tmp_path / "dark", [15], [7], dtype=np.uint8)))
    dataset = Folder(root=write_deep(tmp_path / "deep", [4095], [2047]))
    open_decoded(dataset)
    index = cache_folder() / "decoded" / f"{source_key(dataset)}.json"
    index.write_text(json.dumps({"format": 2, "files": json.loads(index.read_text())["files"], "key": misread.key}))
    assert brightness(dataset) == ([255], [127])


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
