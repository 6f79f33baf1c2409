"""What a data set is: settings, and a way to load uint8 images."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from mers_ray.common.paths import expand_home
from mers_ray.common.registry import Component
from mers_ray.common.settings import Usage
from mers_ray.data.images import ImageFiles

ORDER_SOURCES = ("icarl", "avalanche")
PublishedOrder = Annotated[
    str, Field(pattern=rf"^({'|'.join(ORDER_SOURCES)}):\d{{1,10}}$")
]  # `{icarl: 1993}` in a file


@dataclass(frozen=True)
class Splits:
    """Images are uint8, N × height × width (× channels); labels index `class_names`."""

    train_images: np.ndarray | ImageFiles
    train_labels: np.ndarray
    test_images: np.ndarray | ImageFiles
    test_labels: np.ndarray
    class_names: Sequence[str]
    train_times: np.ndarray | None = None  # numbers or dates, for a `time` stream
    validation_images: np.ndarray | ImageFiles | None = None  # for corrections that are fitted
    validation_labels: np.ndarray | None = None
    pretrain_classes: int = 0  # the first so many classes are no part of the stream
    split_origin: str = ""  # a sentence for the plan, on where the split came from
    notes: Sequence[str] = ()  # more sentences, such as on what was left out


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
        """The files that `load` reads: its result is reused while they stand. None loads for every command."""
        return None

    def describe_skipped(self) -> list[str]:
        """Sentences on files that are not among `files()`. They can change while the decoded images stand."""
        return []

    def used_settings(self, usage: Usage) -> dict[str, Any]:
        is_used = {
            "class_order": self.stream == "class" or isinstance(self.class_order, tuple),
            "first_episode_classes": self.stream == "class" and self.episodes > 1,
        }
        return {key: value for key, value in self if is_used.get(key, True)}


# These choose among the loaded images or augment them, so loading does not depend on them.
SCENARIO_SETTINGS = frozenset(Dataset.model_fields) - {"name", "image_size"}


def cache_folder() -> Path:
    """One folder per user, for downloads and decoded images."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "mers_ray"
    return expand_home(os.environ.get("MERS_RAY_CACHE") or default).resolve()
