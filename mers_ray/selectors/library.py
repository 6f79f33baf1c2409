"""The selectors as one function, for use in any training loop."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mers_ray.common.errors import InputError, SettingError, suggest
from mers_ray.common.randomness import seeded_globals, stream
from mers_ray.common.registry import look_up
from mers_ray.common.settings import Usage
from mers_ray.selectors.base import Candidates, Selector
from mers_ray.selectors.coverage import OTHERS, CoverageSelector
from mers_ray.selectors.mers import MERS_SELECTOR, is_mers
from mers_ray.selectors.request import rank_class
from mers_ray.selectors.space import Space

Array = np.ndarray | Tensor
Embeddings = Mapping[str, Array] | Array


def select(
    embeddings: Embeddings,
    budget: int,
    selector: str = "maxherding",
    *,
    seed: int = 0,
    episode: Embeddings | None = None,
    scores: Array | None = None,
    **settings: Any,
) -> Any:
    """Rank the points of one class, and return the best `min(budget, n)` indices, best first.

    - `embeddings` maps names to n × d arrays or tensors. A lone array is named `model`, for which the rule for δ takes
      k = 1. Tensors are worked on where they lie and give a tensor, and arrays give an array.
    - `episode` has the same embeddings of all the episode's classes, for the paper's σ. Without it, the class stands
      in.
    - `seed` breaks ties, and `scores` are each point's uncertainty, for `rainbow`.
    - `settings` are the selector's own, such as `sigma`, `delta` and `alpha`.

    There is no classifier here, so a selector with `needs` is refused.
    """
    if isinstance(budget, bool) or not isinstance(budget, Integral) or budget < 0:
        raise InputError(f"budget: expected a whole number from 0 up, found {budget!r}.")
    arrays = _named(embeddings)
    device = next((array.device for array in arrays.values() if isinstance(array, Tensor)), None)
    spaces = _spaces(arrays, device)
    sizes = {name: space.size for name, space in spaces.items()}
    if len(set(sizes.values())) != 1:
        raise InputError(f"embeddings: expected one or more, with equal numbers of rows, found {sizes}.")
    wider = spaces if episode is None else _spaces(_named(episode), device)
    if wider.keys() != spaces.keys():
        raise InputError(f"episode: expected the embeddings {list(spaces)}, found {list(wider)}.")

    name, cls = look_up(Selector, MERS_SELECTOR if is_mers(selector) else selector)
    chosen = cls.parse("", {**settings, "name": name})
    if isinstance(chosen, CoverageSelector):
        _check_names(settings, tuple(spaces))
    chosen.used_settings(Usage(tuple(spaces)))  # refuses settings that make no sense together
    size, given = max(sizes.values()), None if scores is None else torch.as_tensor(scores).detach()
    if given is not None and len(given) != size:
        raise InputError(f"scores: expected one for each of the {size} points, found {len(given)}.")
    candidates = Candidates(size, spaces, wider, stream(seed, "selection"), given)
    if chosen.needs:
        raise InputError(f"the selector '{name}' needs a run's classifier, so it works only in a sweep.")
    with seeded_globals(seed, "selection"):
        chosen = chosen.started(device)
        ranking = np.array(rank_class(chosen, candidates, int(budget)), dtype=np.int64)
    return ranking if device is None else torch.from_numpy(ranking).to(device)


def _named(embeddings: Embeddings) -> Mapping[str, Array]:
    return embeddings if isinstance(embeddings, Mapping) else {"model": embeddings}


def _spaces(arrays: Mapping[str, Array], device: torch.device | None) -> dict[str, Space]:
    spaces = {}
    for name, array in arrays.items():
        vectors = array.detach() if isinstance(array, Tensor) else torch.from_numpy(np.array(array, float))
        if vectors.ndim != 2 or vectors.shape[1] == 0:
            raise InputError(f"the embedding '{name}' must be n × d, and is {tuple(vectors.shape)}.")
        if not vectors.isfinite().all():
            raise InputError(f"the embedding '{name}' holds NaN or infinity.")
        spaces[name] = Space(vectors.to(device))
    return spaces


def _check_names(settings: Mapping[str, Any], names: tuple[str, ...]) -> None:
    for field, value in settings.items():
        for name in value if isinstance(value, dict) else ():
            if name not in (*names, OTHERS):
                raise SettingError(field, f"there is no embedding '{name}'. {suggest(name, names)}")
