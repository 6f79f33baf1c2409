"""A request to rank exemplars, on its way from a trial to a selector actor and back."""

from pathlib import Path
from typing import Any

import ray
import torch
from ray.exceptions import RayTaskError

from mers_ray.common.errors import ChangedError
from mers_ray.common.hardware import set_up_torch
from mers_ray.common.registry import look_up
from mers_ray.identity.components import code_of
from mers_ray.jobs.spec import load_plugins_once
from mers_ray.selectors.base import Selector
from mers_ray.selectors.request import Request, Selection, rank_classes


class Ranker:
    """Answers requests inside a selector actor."""

    def __init__(self, plugins: tuple[Path, ...], threads: int, use_gpu: bool) -> None:
        self._plugins = plugins
        self._device = set_up_torch(threads, use_gpu and torch.cuda.is_available())

    def rank(self, settings: dict[str, Any], code: str, request: Request) -> Selection:
        load_plugins_once(self._plugins)
        _, cls = look_up(Selector, settings["name"])
        if code_of(cls) != code:
            raise ChangedError
        try:
            return rank_classes(cls(**settings), request, self._device)
        finally:
            torch.cuda.empty_cache()  # the trials need the GPU's memory


def rank_remotely(actor: Any, selector: Selector, request: Request) -> Selection:
    try:
        return ray.get(actor.rank.remote(selector.model_dump(), code_of(type(selector)), request))
    except RayTaskError as error:
        raise error.cause from error
