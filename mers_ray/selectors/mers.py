"""`mers`, the short name of the paper's method: MaxHerding on the classifier's embedding and SimCLR's."""

from mers_ray.common.registry import is_registered
from mers_ray.selectors.base import Selector

MERS, MERS_SELECTOR, MERS_EMBEDDINGS = "mers", "maxherding", ("model", "simclr")


def is_mers(typed: object) -> bool:
    return str(typed).strip().lower() == MERS and not is_registered(Selector, MERS)
