"""Images that are in two splits, found by their decoded pixels."""

from dataclasses import dataclass

import numpy as np

from mers_ray.data.decoded import Split

# Public data sets share well under 1% of their test images, and a split that was copied shares all of them.
MOST_SHARED = 0.25
# Up to this many shared images of a single colour are taken for blanks or a toy data set, not for a copied split.
MOST_BLANKS = 10


@dataclass(frozen=True)
class Used:
    """The images of a split that a run uses."""

    split: Split
    indices: np.ndarray

    def keys(self) -> np.ndarray:
        """One number for each image, which is equal for equal pixels."""
        first_bytes = np.ascontiguousarray(self.split.hashes[self.indices, :8])
        return first_bytes.view(np.uint64).ravel()


@dataclass(frozen=True)
class Overlap:
    shared: int
    total: int
    is_gross: bool


def find_overlap(held_out: Used, other: Used) -> Overlap:
    """How many of the held-out images are among the other images too."""
    keys = held_out.keys()
    is_shared = np.isin(keys, other.keys())
    # Each picture counts once here, so that many copies of one placeholder do not look like a copied split.
    _, first_places = np.unique(keys, return_index=True)
    shared_pictures = held_out.indices[first_places[is_shared[first_places]]]
    is_gross = len(shared_pictures) > MOST_SHARED * len(first_places)
    if is_gross and len(shared_pictures) <= MOST_BLANKS:
        images = held_out.split.images[shared_pictures]
        are_all_blank = (images == images[:, :1, :1]).all()
        is_gross = not are_all_blank
    return Overlap(int(is_shared.sum()), len(keys), is_gross)
