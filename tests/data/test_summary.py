import shutil

import numpy as np
from PIL import Image

from mers_ray.data.base import cache_folder
from mers_ray.data.cache import open_decoded, source_key
from mers_ray.data.scenario import Scenario
from mers_ray.data.summary import describe_data
from mers_ray.datasets.digits import Digits
from mers_ray.datasets.folder import Folder
from mers_ray.datasets.manifest import Manifest
from tests.support import write_image_folder


def summary(dataset):
    return describe_data(dataset, Scenario(dataset, open_decoded(dataset), seed=0))


def test_what_is_found_and_what_is_used():
    found = [
        "Found 1,343 training images and 454 test images in 10 classes, read at 8×8 pixels.",
        "The split is ours: every fourth image of a class is a test image.",
    ]
    assert summary(Digits()) == found
    few = {"classes": 5, "train_per_class": 10, "test_per_class": 4}
    assert summary(Digits(**few)) == [*found, "A run uses 50 training images and 20 test images in 5 classes."]
    assert summary(Digits(**few, validation=0.2))[2:] == [
        "A run uses 40 training images in 5 classes, and is scored on 10 held-out training images "
        "in place of the test set."
    ]


def test_a_folder_with_all_that_can_be_skipped(tmp_path):
    root = write_image_folder(tmp_path)
    shutil.copytree(root / "test", root / "val")
    shutil.copy(root / "train/ant/0.png", root / "test/ant/again.png")
    for name in "ant/0.txt", "ant/1.txt", "ant/2.dcm", "bee/.DS_Store", "README":
        (root / "train" / name).write_text("no image")
    frames = [Image.new("L", (8, 8), value) for value in (0, 255)]
    frames[0].save(root / "train/cat/film.gif", save_all=True, append_images=frames[1:])
    Image.fromarray(np.full((8, 8), 4000, np.uint16)).save(root / "train/dog/deep.png")
    dataset = Folder(root=root, episodes=2)
    expected = [
        "Found 26 training images and 13 test images in 4 classes, read at 8×8 pixels.",
        f"The split is from the folders train/ and test/ in {root}.",
        "Skipped 1 folder that no split uses: val/.",
        f"Skipped 3 files that are not images (2 .txt, 1 without an ending), such as {root}/train/README.",
        f"Skipped 1 original with a readable image of the same name, such as {root}/train/ant/2.dcm.",
        f"Skipped 1 hidden file or folder, such as {root}/train/bee/.DS_Store.",
        "The 16-bit images use 12 bits, so the value 4,095 is read as white.",
        "Skipped all but the first frame of 1 file with several frames or pages.",
        "1 of the 13 test images is also among the training images.",
    ]
    assert summary(dataset) == expected

    # The count of skipped files is up to date, although the images now come from the cache.
    index = cache_folder() / "decoded" / f"{source_key(dataset)}.subsets"
    written_at = index.stat().st_mtime_ns
    (root / "train/bee/.DS_Store").unlink()
    assert summary(dataset) == [sentence for sentence in expected if "hidden" not in sentence]
    assert index.stat().st_mtime_ns == written_at


def test_where_a_manifest_has_its_split_from(tmp_path):
    paths = sorted(write_image_folder(tmp_path, ["ant", "bee"], train=10).glob("train/*/*"))

    def summary_of(header, values):
        rows = [f"{path},{path.parent.name},{values.get(path.stem, values[''])}" for path in paths]
        (tmp_path / "list.csv").write_text("\n".join([header, *rows]))
        return summary(Manifest(root=tmp_path / "list.csv", episodes=2))

    assert summary_of("Insects\npath,label,notes", {"": "fine"})[1:] == [
        "The split is ours, as list.csv has no split column and there is no data.test_file: "
        "10% of each class is the test set.",
        "Skipped 1 row above the header of list.csv.",
    ]
    assert summary_of("path,label,is_train", {"": "1", "0": "0"})[1:] == [
        "The split is from the column 'is_train' of list.csv, where '0' marks the test images."
    ]
    assert summary_of("path,label,Set", {"": "train", "0": "val"})[1:] == [
        "The split is from the column 'Set' of list.csv. It has no test rows, so its validation rows are the test set."
    ]
    assert summary_of("path,label,split", {"": "train", "0": "val", "1": "test"})[0] == (
        "Found 16 training images and 2 test images in 2 classes, read at 8×8 pixels. "
        "Also found 2 validation images, for fitted corrections only."
    )


def test_positions_among_numbered_classes_are_spelled_out(tmp_path):
    root = write_image_folder(tmp_path, ["001", "002", "003"])
    sentence = "The numbers in data.class_order are positions, counted from 0: 2 is '003', 1 is '002'."
    assert sentence in summary(Folder(root=root, episodes=2, class_order=(2, 1)))
