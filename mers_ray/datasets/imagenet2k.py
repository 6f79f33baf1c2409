"""ImageNet2K: ImageNet-1K as pretraining data, and 1,000 other classes of ImageNet-21K as the stream."""

from collections.abc import Iterator
from pathlib import Path

from mers_ray.common.errors import InputError
from mers_ray.common.randomness import stream
from mers_ray.datasets.imagenet import image_folder, validation_images
from mers_ray.datasets.listing import Skipped, image_files
from mers_ray.training.models import WORDNET_ID

HELD_OUT = 50  # images of each new class for the test set, and as many for validation

Rows = Iterator[tuple[str, str, str]]  # path, label and split


def imagenet2k(
    imagenet1k: Path, imagenet21k: Path, imagenetv2: Path, classes: int, fewest_images: int, skipped: Skipped
) -> Rows:
    """What is left out of the class folders is added to `skipped`."""
    known = _class_folders(image_folder(imagenet1k) / "train")
    yield from _listed(known, "pretrain", skipped)
    yield from _old_test_images(imagenet1k, list(known), skipped)
    # ImageNetV2 numbers its folders by the sorted WordNet ids.
    yield from _listed({name: imagenetv2 / str(number) for number, name in enumerate(known)}, "validation", skipped)
    for name, paths in _new_classes(imagenet21k, set(known), classes, fewest_images, skipped).items():
        for place, index in enumerate(stream(0, "imagenet2k", name).permutation(len(paths))):
            yield paths[index], name, "test" if place < HELD_OUT else "validation" if place < 2 * HELD_OUT else "train"


def _class_folders(folder: Path) -> dict[str, Path]:
    found = {path.name: path for path in sorted(folder.glob("n*/")) if WORDNET_ID.fullmatch(path.name)}
    if not found:
        raise InputError(f"{folder} has no class folders such as n01440764. Unpack each class's archive into its own.")
    return found


def _listed(folders: dict[str, Path], split: str, skipped: Skipped) -> Rows:
    for name, folder in folders.items():
        paths = image_files(folder, skipped) if folder.is_dir() else []
        if not paths:
            raise InputError(f"{folder} should hold images of {name}, and has none.")
        yield from ((path, name, split) for path in paths)


def _old_test_images(imagenet1k: Path, names: list[str], skipped: Skipped) -> Rows:
    images = validation_images(imagenet1k, set(names), skipped)
    for name in names:
        if not images.get(name):
            raise InputError(f"{imagenet1k} should hold validation images of {name}, and has none.")
        for path in images[name]:
            if not Path(path).is_file():
                raise InputError(f"the file {path} is not there.")
            yield path, name, "test"


def _new_classes(
    imagenet21k: Path, known: set[str], count: int, fewest_images: int, skipped: Skipped
) -> dict[str, list[str]]:
    """The supplement does not list its classes, so these are a fixed random choice among the large ones."""
    if fewest_images <= 2 * HELD_OUT:
        raise InputError(f"--fewest-images: a class needs more than the {2 * HELD_OUT} that are held out.")
    folders, chosen = _class_folders(imagenet21k), {}
    for name in sorted(folders.keys() - known, key=lambda name: stream(0, "imagenet2k class", name).random()):
        if len(paths := image_files(folders[name], skipped)) >= fewest_images:
            chosen[name] = paths
        if len(chosen) == count:
            return dict(sorted(chosen.items()))
    raise InputError(
        f"{imagenet21k} has {len(chosen):,} classes outside ImageNet-1K with {fewest_images:,} images or more, "
        f"and {count:,} are wanted. Lower --fewest-images or --classes."
    )
