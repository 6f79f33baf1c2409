"""TinyImageNet (Le and Yang, 2015). Its test images have no labels, so its validation images stand in."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from mers_ray.common.registry import register
from mers_ray.data.base import Splits
from mers_ray.datasets.downloaded import Downloaded
from mers_ray.datasets.folder import images_by_class, labelled_splits
from mers_ray.datasets.listing import Skipped

URL = "https://cs231n.stanford.edu/tiny-imagenet-200.zip"
MD5 = "90528d7ca1a48142e341f4ef8d21d0de"
SPLIT_ORIGIN = "The split is the official one, with the validation images as the test set."


@register("tinyimagenet")
class TinyImageNet(Downloaded):
    folder_name: ClassVar[str] = "tiny-imagenet-200"
    required: ClassVar[tuple[str, ...]] = ("train", "val/val_annotations.txt")

    def download(self, parent: Path) -> None:
        from torchvision.datasets.utils import download_and_extract_archive

        download_and_extract_archive(URL, parent, md5=MD5, remove_finished=True)

    def read(self, folder: Path) -> Splits:
        validation = defaultdict(list)
        lines = (folder / "val" / "val_annotations.txt").read_text(encoding="utf-8-sig").splitlines()
        for name, label, *_box in sorted(filter(None, map(str.split, lines))):
            validation[label].append(folder / "val" / "images" / name)
        skipped = Skipped()
        train = images_by_class(folder / "train", skipped)
        splits = labelled_splits(train, validation, self.image_size, SPLIT_ORIGIN)
        return replace(splits, notes=skipped.sentences())
