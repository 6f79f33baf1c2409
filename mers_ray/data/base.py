"""What a data set is: settings, and a way to load labelled images."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from mers_ray.common.errors import InputError, SettingError
from mers_ray.common.paths import expand_home
from mers_ray.common.registry import Component
from mers_ray.common.settings import Usage
from mers_ray.common.wording import in_lines

ORDER_SOURCES = ("icarl", "avalanche")
PublishedOrder = Annotated[
    str, Field(pattern=rf"^({'|'.join(ORDER_SOURCES)}):\d{{1,10}}$")
]  # `{icarl: 1993}` in a file
TestShare = Annotated[float, Field(gt=0, lt=1)]
TEST_SHARE = 0.1  # of each class, in a data set that has no test set


@dataclass(frozen=True)
class Splits:
    """Images are an array, a tensor, or a list of images or of paths. Labels index `class_names`, or are among them.

    Without `class_names`, each different label is a class. Without test images, `test_share` of each class is held out.
    """

    train_images: Any
    train_labels: Any
    test_images: Any = None
    test_labels: Any = None
    class_names: Sequence[str] | None = None
    train_times: Any = None  # numbers or dates, for a `time` stream
    validation_images: Any = None  # for corrections that are fitted
    validation_labels: Any = None
    pretrain_classes: int = 0  # the first so many classes are no part of the stream
    split_origin: str = ""  # a sentence for the plan, on where the split came from
    notes: Sequence[str] = ()  # more sentences, such as on what was left out
    test_share: float | None = None


class Dataset(Component):
    section: ClassVar[str] = "data"
    class_count: ClassVar[int | None] = None  # if known, episodes are checked without the data

    episodes: PositiveInt = 10
    first_episode_classes: PositiveInt | None = None
    stream: Literal["class", "data", "time"] = "class"
    pretrain_classes: NonNegativeInt = 0
    classes: PositiveInt | None = None
    class_order: Literal["canonical", "seed"] | NonNegativeInt | PublishedOrder | tuple[int | str, ...] = "canonical"
    train_per_class: PositiveInt | None = None
    test_per_class: PositiveInt | None = None
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.0
    image_size: Annotated[int, Field(ge=4, le=1024)] | None = None
    crop_padding: NonNegativeInt | None = None
    flip: bool = True

    def load(self) -> Splits:
        raise NotImplementedError(f"the data set '{self.name}' needs a load() method")

    def is_present(self) -> bool:
        """Whether `load` would succeed without a download."""
        return True

    def files(self) -> Iterable[str | Path] | None:
        """The files that `load` reads: its result is reused while they stand. None loads for every command.

        A data set whose `load` only lists image files needs none, since those files are watched anyway.
        """
        return None

    def missing_files_error(self, paths: list[str]) -> InputError:
        """For image files that `load` has listed, that a run uses, and that are not there."""
        return SettingError("data.root", f"these files are not there:{in_lines(paths)}")

    def used_settings(self, usage: Usage) -> dict[str, Any]:
        is_used = {
            "class_order": self.stream == "class" or isinstance(self.class_order, tuple),
            "first_episode_classes": self.stream == "class" and self.episodes > 1,
        }
        return {key: value for key, value in self if is_used.get(key, True)}


# These choose among the loaded images or augment them, so `load` does not depend on them.
SCENARIO_SETTINGS = frozenset(Dataset.model_fields) - {"name", "image_size"}


def cache_folder() -> Path:
    """One folder per user, for downloads and decoded images."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "mers_ray"
    return expand_home(os.environ.get("MERS_RAY_CACHE") or default).resolve()
