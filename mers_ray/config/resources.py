"""What each trial gets of the machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, PositiveInt

from mers_ray.common.errors import SettingError
from mers_ray.common.hardware import Hardware
from mers_ray.common.settings import Settings

MOST_TRIALS_PER_GPU = 4
TRIAL_MEMORY = 5 * 2**29  # 2.5 GiB: a CIFAR-100 trial at its peak, which is SimCLR on the CPU


class ResourceSettings(Settings):
    cpus: PositiveInt = 1  # also its threads, which the numbers depend on; so not fitted to the machine
    gpus: Annotated[float, Field(ge=0)] | None = None


@dataclass(frozen=True)
class Resources:
    cpus: int
    gpus: float
    at_once: int
    bf16: bool


def fit_resources(settings: ResourceSettings, machines: Sequence[Hardware]) -> Resources:
    with_gpus = [machine for machine in machines if machine.gpus]
    if settings.gpus and not with_gpus:
        raise SettingError("resources.gpus", "a trial asks for a GPU, and there is none. Set 0, or leave it out.")
    if settings.gpus and not 0.01 <= settings.gpus <= 1:
        raise SettingError("resources.gpus", "a run uses one GPU or a share of it. Set 0.01 to 1.")
    use_gpus = bool(with_gpus) and settings.gpus != 0
    machines = with_gpus if use_gpus else machines
    if settings.cpus > (most := max(machine.cpus for machine in machines)):
        raise SettingError("resources.cpus", f"a trial asks for {settings.cpus} CPUs of {most}. Set {most} or fewer.")
    room = [(m, min(m.cpus // settings.cpus, max(1, m.memory // TRIAL_MEMORY))) for m in machines]
    if not use_gpus:
        return Resources(settings.cpus, 0.0, sum(trials for _, trials in room), all(m.cpu_bf16 for m in machines))
    gpus = settings.gpus or 1 / min(MOST_TRIALS_PER_GPU, max(-(-trials // m.gpus) for m, trials in room))
    at_once = sum(min(trials, m.gpus * int(1 / gpus + 1e-9)) for m, trials in room)
    return Resources(settings.cpus, gpus, at_once, all(m.gpu_bf16 for m in machines))
