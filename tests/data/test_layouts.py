"""`folder` reads a data set as it was downloaded."""

import hashlib

import pytest

from mers_ray import InputError
from mers_ray.data.cache import open_decoded
from mers_ray.data.scenario import Scenario
from mers_ray.datasets.folder import Folder
from tests.data.trees import contents, encoded, write_tree

EXPECTED = [("cat", [1, 2], [3]), ("dog", [4], [5])]


def two_splits(train, test):
    """`{}` stands for the class."""
    files = {f"{train.format('cat')}/a.png": 1, f"{train.format('cat')}/b.png": 2, f"{test.format('cat')}/c.png": 3}
    return files | {f"{train.format('dog')}/a.png": 4, f"{test.format('dog')}/c.png": 5}


def unsplit(folder="{}", classes=("cat", "dog"), count=10):
    return {
        f"{folder.format(name)}/{n}.png": place * count + n for place, name in enumerate(classes) for n in range(count)
    }


@pytest.mark.parametrize(
    ("train", "test", "others"),
    [
        ("train/{}", "valid/{}", {"test/1.png": 9}),
        ("train/{}", "val/{}", {"val/images/README": "sorted into classes"}),
        ("train/{}", "val/{}", {"test/unknown/1.png": 9}),
        ("Training/{}", "Test/{}", {"test-multiple_fruits/1.png": 9}),
        ("training/{}", "validation/{}", {"evaluation/cat/1.png": 9}),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}", {"seg_pred/seg_pred/1.png": 9}),
        ("training_set/training_set/{}", "test_set/test_set/{}", {}),
        ("ILSVRC2012_img_train/{}", "ILSVRC2012_img_val/{}", {}),
        ("archive/chest_xray/train/{}", "archive/chest_xray/test/{}", {"__MACOSX/train/cat/._a.png": "junk"}),
        ("images/train/{}", "images/val/{}", {"figures/plot.png": 9, "labels/train/1.txt": "0"}),
        ("{}/train", "{}/test", {}),
        ("train/{}", "test/{}", {"train/preview.png": 9, "train_extra/cat/1.png": 9, "train_extra/dog/1.png": 9}),
    ],
    ids=lambda value: value.format("CLASS") if isinstance(value, str) else "",
)
def test_the_splits_are_found(train, test, others, tmp_path):
    assert contents(Folder(root=write_tree(tmp_path, two_splits(train, test) | others))) == EXPECTED


@pytest.mark.parametrize(
    ("folder", "others"),
    [
        ("{}", {"README.txt": "hello", "preview.png": 99}),
        ("train/{}", {}),
        ("train/{}", {"test/1.png": 99, "sample_submission.csv": "id"}),
        ("caltech/101_ObjectCategories/{}", {}),
        ("Images/{}", {"Annotation/cat/1.xml": "<a/>", "Annotation/dog/1.xml": "<a/>"}),
    ],
)
def test_without_a_test_set_the_lowest_hashes_are_held_out(folder, others, tmp_path):
    dataset = Folder(root=write_tree(tmp_path, unsplit(folder) | others))
    expected = []
    for name, numbers in ("cat", range(10)), ("dog", range(10, 20)):
        lowest = min(numbers, key=lambda number: hashlib.sha256(encoded(number)).digest())
        expected.append((name, [number for number in numbers if number != lowest], [lowest]))
    assert contents(dataset) == expected
    assert "The split is ours: 10% of each class is the test set" in open_decoded(dataset).split_origin


def test_the_hold_out_ignores_names_size_and_subset_and_keeps_copies_together(tmp_path):
    def held_out(files, name, **settings):
        (_, train, test), *_ = contents(Folder(root=write_tree(tmp_path / name, files), test_share=0.3, **settings))
        assert not set(train) & set(test)
        return set(test)

    renamed = {f"{path.partition('/')[0]}/{copy}{99 - n}.png": n for path, n in unsplit().items() for copy in "ab"}
    assert len(held_out(unsplit(), "plain")) == 3
    assert held_out(unsplit(), "plain") == held_out(renamed, "renamed", image_size=4, classes=1, train_per_class=2)


@pytest.mark.parametrize(
    "classes", [("bus", "train"), ("invalid", "valid"), ("ant", "bullet_train", "cat", "dog", "test_tube")], ids=str
)
def test_classes_may_be_named_like_splits(classes, tmp_path):
    assert open_decoded(Folder(root=write_tree(tmp_path, unsplit(classes=classes)))).class_names == list(classes)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (unsplit(classes=["train", "test1"]), "has test1/, train/, but no training folder .* data.name: manifest"),
        (unsplit(classes=["train_images", "test_images"]), "but no training folder"),
        (unsplit(classes=["cat", "dog", "test"]), "has test/, but no training folder"),
        (two_splits("val/{}", "test/{}"), "but no training folder"),
        (two_splits("gallery/{}", "query/{}"), "may be splits or domains and not classes. Name the splits"),
        (two_splits("train/{}", "query/{}"), "beside it query/ and no test set"),
        (two_splits("train.X1/{}", "train.X2/{}"), "could each be the training set"),
        (two_splits("a/train/{}", "a/test/{}") | two_splits("b/train/{}", "b/test/{}"), "a/, b/ .* each have splits"),
        (unsplit("images/{}") | {"meta/test.txt": "cat/1"}, r"meta/test.txt looks like the data set's own split"),
        (unsplit(classes=["images", "annotations"]) | {"annotations/test.txt": "1"}, "test.txt looks like"),
        ({"1.png": 1}, "has no class folders"),
    ],
    ids=range(11),
)
def test_what_could_be_read_two_ways_is_refused(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        open_decoded(Folder(root=write_tree(tmp_path, files)))


def test_what_is_refused_can_be_settled(tmp_path):
    root = write_tree(tmp_path / "named", two_splits("gallery/{}", "query/{}"))
    assert contents(Folder(root=root, train_folder="gallery", test_folder="query")) == EXPECTED
    assert [name for name, _, _ in contents(Folder(root=root, train_folder="."))] == ["gallery", "query"]

    parts = {"train.X1/cat/a.png": 1, "train.X2/cat/b.png": 2, "train.X2/dog/a.png": 4}
    root = write_tree(tmp_path / "parts", parts | {"val.X/cat/a.png": 3, "val.X/dog/a.png": 5})
    assert contents(Folder(root=root, train_folder="train*")) == EXPECTED

    root = write_tree(tmp_path / "lists", unsplit("images/{}") | {"meta/test.txt": "cat/1"})
    assert [len(test) for _, _, test in contents(Folder(root=root, test_share=0.2))] == [2, 2]


def test_a_split_beside_the_root_counts_if_it_is_named_after_it(tmp_path):
    write_tree(tmp_path, unsplit("clipart/{}") | unsplit("sketch/{}") | {"clipart_test.txt": "", "test.csv": ""})
    with pytest.raises(InputError, match=r"clipart_test\.txt looks like"):
        open_decoded(Folder(root=tmp_path / "clipart"))
    assert len(contents(Folder(root=tmp_path / "sketch"))) == 2


def test_masks_beside_the_images_are_named_and_can_be_left_out(tmp_path):
    write_tree(tmp_path, two_splits("train/{}/images", "test/{}/images") | {"train/cat/masks/a.png": 9})
    assert "The class 'cat' joins the folders images/, masks/." in open_decoded(Folder(root=tmp_path)).notes[0]
    assert contents(Folder(root=tmp_path, file_pattern="images/*")) == EXPECTED


@pytest.mark.parametrize("first", [0, 1])
def test_numbered_folders_are_in_the_order_of_their_numbers(first, tmp_path):
    numbers = range(first, first + 12)
    root = write_tree(tmp_path, unsplit(classes=list(map(str, numbers)), count=4))

    def classes(**settings):
        dataset = Folder(root=root, episodes=2, **settings)
        return list(map(int, Scenario(dataset, open_decoded(dataset), seed=0).class_names))

    assert classes(classes=4) == list(numbers[:4])
    assert classes(class_order=tuple(reversed(numbers))) == list(reversed(numbers))
