"""How a job travels from the sweep command to a worker."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from mers_ray.common.errors import ChangedError
from mers_ray.config.entries import Origin, flatten_all
from mers_ray.config.planner import Plan
from mers_ray.config.plugins import load_plugins
from mers_ray.config.resolve import resolve
from mers_ray.data.cache import open_decoded
from mers_ray.data.decoded import read_decoded
from mers_ray.data.scenario import Scenario
from mers_ray.identity.files import HashedFile, look_again
from mers_ray.jobs.job import Job


@dataclass(frozen=True)
class JobSpec:
    """A job as plain values, from which a worker builds it again with its own copy of the code."""

    run_id: str
    settings: dict[str, Any]
    data_key: str
    plugins: tuple[Path, ...]
    files: dict[Path, HashedFile] = field(default_factory=dict)  # so that no worker has to read them to hash them
    keep: tuple[str, ...] = ()

    def job(self) -> Job:
        look_again(self.files)
        load_plugins_once(self.plugins)
        config, _ = resolve(flatten_all(self.settings, Origin("", "", Path())), bf16=False)
        # Use the key that the planner found, so as not to look at the source files again.
        decoded = read_decoded(self.data_key) or open_decoded(config.data)
        job = Job(config, Scenario(config.data, decoded, config.seed))
        if job.run_id != self.run_id:
            raise ChangedError
        return job


def spec_of(job: Job, plan: Plan) -> JobSpec:
    is_trial = plan.sweep.search and job.config.data.validation
    keep = () if is_trial else plan.sweep.keep
    return JobSpec(job.run_id, job.config.settings, job.scenario.decoded.key, plan.sweep.plugins, job.parts.files, keep)


load_plugins_once = cache(load_plugins)
