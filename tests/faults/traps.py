"""Plug-ins that compute as built-in ones do, but die or stall where a test has set a trap."""

import os
import signal
import time
from pathlib import Path

import mers_ray
from mers_ray.methods.er_ace import ErAce
from mers_ray.selectors.maxherding import MaxHerding

HERE = Path(__file__).parent


def trap(place):
    """`kill-PLACE` kills the first process to come by. `stall-PLACE` holds up all until it is removed."""
    try:
        (HERE / f"kill-{place}").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    except FileNotFoundError:
        pass
    while (HERE / f"stall-{place}").exists():
        (HERE / f"stalled-{os.getpid()}").touch()
        time.sleep(0.1)


@mers_ray.register("trapped_method")
class TrappedMethod(ErAce):
    def loss(self, step):
        if step.network.seen.all():
            trap("last-episode")
        return super().loss(step)


@mers_ray.register("trapped_selector")
class TrappedSelector(MaxHerding):
    def rank(self, candidates, budget):
        trap("actor")
        return super().rank(candidates, budget)


@mers_ray.register("trapped_embedding")
class TrappedEmbedding(mers_ray.Embedding):
    def embed(self, images, context):
        trap("shared-work")
        with (HERE / "embedded").open("a") as count:
            count.write("x")
        with (HERE / "homes").open("a") as homes:
            print(Path.home(), file=homes)
        return images.flatten(1)
