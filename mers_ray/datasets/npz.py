"""A NumPy `.npz` file, as MedMNIST and Keras have them.

It reads `train_images`, `train_labels`, `test_images` and `test_labels`, or Keras's `x_train` and so on, or `images`
and `labels` alone. The `val_` arrays serve fitted corrections, and an array `class_names` names the classes. The arrays
may have any shape and type that `mers_ray.Splits` takes, and have to fit in memory once. Volumes are refused, and so
are images with several labels, such as ChestMNIST's.
"""

from pathlib import Path
from typing import Literal
from zipfile import BadZipFile

import numpy as np

from mers_ray.common.errors import SettingError, one_line, suggest
from mers_ray.common.registry import register
from mers_ray.data.base import Dataset, Splits, TestShare
from mers_ray.datasets.split_names import split_named

Role = Literal[
    "train_images",
    "train_labels",
    "test_images",
    "test_labels",
    "validation_images",
    "validation_labels",
    "class_names",
]
USUAL_NAMES: dict[Role, tuple[str, ...]] = {  # in lower case
    "train_images": ("train_images", "x_train", "train_x", "images", "x"),
    "train_labels": ("train_labels", "y_train", "train_y", "labels", "y"),
    "test_images": ("test_images", "x_test", "test_x"),
    "test_labels": ("test_labels", "y_test", "test_y"),
    "validation_images": ("val_images", "x_val", "val_x"),
    "validation_labels": ("val_labels", "y_val", "val_y"),
    "class_names": ("class_names",),
}


@register("npz")
class Npz(Dataset):
    root: Path
    """The file."""
    arrays: dict[Role, str] = {}  # noqa: RUF012, as pydantic copies it
    """For other names, as in `{train_images: trainX, train_labels: trainY}`, and likewise with `test_` and
    `validation_`.
    """
    test_share: TestShare | None = None
    """If there is no test set, this share of each class is held out. By default it is 0.1."""

    def is_present(self) -> bool:
        return self.root.exists()

    def files(self) -> list[Path]:
        return [self.root]

    def load(self) -> Splits:
        try:
            with self.root.open("rb") as packed, np.lib.npyio.NpzFile(packed) as file:  # it unpickles nothing
                names = self._names(file.files)
                arrays = {role: file[name] for role, name in names.items()}
        except SettingError:
            raise
        except (OSError, ValueError, BadZipFile) as error:
            raise SettingError("data.root", f"cannot read {self.root} as an .npz file ({one_line(error)}).") from error
        origin = f"{self.root.name} has no test set."
        if "test_images" in names:
            origin = (
                f"The split is from the arrays {names['train_images']} and {names['test_images']} of {self.root.name}."
            )
        return Splits(**arrays, split_origin=origin, test_share=self.test_share)  # type: ignore[arg-type]

    def _names(self, present: list[str]) -> dict[str, str]:
        """The array for each field of `Splits` that the file has."""
        by_lower_case, names = {name.lower(): name for name in present}, dict[str, str]()
        for role, usual in USUAL_NAMES.items():
            if (given := self.arrays.get(role)) and given not in present:
                raise SettingError(
                    f"data.arrays.{role}", f"{self.root} has no array '{given}'. {suggest(given, present)}"
                )
            if name := given or next((by_lower_case[one] for one in usual if one in by_lower_case), None):
                names[role] = name
        if "test_images" not in names and "validation_images" in names:
            names = {role.replace("validation", "test"): name for role, name in names.items()}

        unused = [name for name in present if name not in names.values()]
        wanted = ["train_images", "train_labels"]
        if "test_images" in names or any(split_named(name) in ("test", "validation") for name in unused):
            wanted += ["test_images", "test_labels"]
        if "validation_images" in names:
            wanted.append("validation_labels")
        if lacking := [role for role in wanted if role not in names]:
            line = ", ".join(f"{role}: NAME" for role in lacking)
            problem = f"cannot tell which arrays of {self.root} are the {' and '.join(lacking)}"
            raise SettingError(
                "data.root", f"{problem}. It has {', '.join(present)}. Add `arrays: {{{line}}}` under `data`."
            )
        return names
