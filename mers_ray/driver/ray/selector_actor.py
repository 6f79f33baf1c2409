"""The one actor that ranks exemplars for all trials."""

from pathlib import Path
from typing import Any

import ray
import torch
from ray.exceptions import RayTaskError

from mers_ray.common.errors import ChangedError
from mers_ray.common.hardware import set_up_torch
from mers_ray.common.registry import look_up
from mers_ray.config.resources import Resources
from mers_ray.identity.components import code_of
from mers_ray.jobs.making import load_plugins_once
from mers_ray.selectors.base import Selector
from mers_ray.selectors.request import Request, Selection, rank_classes

GPU_SHARE = 0.01


class SelectorActor:
    def __init__(self, plugins: tuple[Path, ...], threads: int, use_gpu: bool) -> None:
        self._plugins = plugins
        self._device = set_up_torch(threads, use_gpu and torch.cuda.is_available())

    def ready(self) -> None:
        pass

    def rank(self, settings: dict[str, Any], code: str, request: Request) -> Selection:
        load_plugins_once(self._plugins)
        _, cls = look_up(Selector, settings["name"])
        if code_of(cls) != code:
            raise ChangedError
        return rank_classes(cls(**settings), request, self._device)


def start_selector_actor(plugins: tuple[Path, ...], resources: Resources) -> Any:
    """From the driver and before the trials: one started later might find no room, or die with a trial."""
    options: dict[str, Any] = {
        "num_cpus": 0,  # the trial that waits for it lends its own
        "num_gpus": GPU_SHARE if resources.gpus else 0,
        "max_restarts": -1,
        "max_task_retries": 3,
        # Calls take turns. In threads they would share the global generators that a plug-in may draw from.
        "max_concurrency": 1,
    }
    actor: Any = ray.remote(SelectorActor).options(**options).remote(plugins, resources.cpus, resources.gpus > 0)
    ray.get(actor.ready.remote())
    return actor


def rank_remotely(actor: Any, selector: Selector, request: Request) -> Selection:
    try:
        return ray.get(actor.rank.remote(selector.model_dump(), code_of(type(selector)), request))
    except RayTaskError as error:
        raise error.cause from error
