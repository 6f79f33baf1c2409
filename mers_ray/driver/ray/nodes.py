"""Asking the nodes of a joined cluster what they have and what they can see."""

import socket
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.exceptions import RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mers_ray.common.errors import InputError, one_line
from mers_ray.common.hardware import Hardware, this_machine
from mers_ray.jobs.making import JobSpec

T = TypeVar("T")


def cluster_hardware() -> list[Hardware]:
    """With the CPUs and GPUs that Ray was told of, which may be fewer than the nodes have."""
    machines = _on_each_node(this_machine, with_gpus=True)
    if not machines:
        raise InputError("--address: the cluster has no node with CPUs. Start a worker node first.")
    return [
        replace(machine, cpus=int(node["Resources"]["CPU"]), gpus=int(node["Resources"].get("GPU", 0)))
        for node, machine in machines
    ]


def check_nodes(out: Path, specs: Sequence[JobSpec]) -> None:
    """Refuse a node that does not share the output folder, or that would see other data or code."""
    marker = out.resolve() / f".visible-{uuid.uuid4().hex}"
    marker.touch()
    try:
        _on_each_node(partial(_look, marker, specs))
    finally:
        marker.unlink()


def _look(marker: Path, specs: Sequence[JobSpec]) -> None:
    if not marker.exists():
        raise InputError(f"it cannot see {marker.parent}. Put --out on storage that all nodes share.")
    for spec in specs:
        spec.job()


def _on_each_node(function: Callable[[], T], with_gpus: bool = False) -> list[tuple[dict[str, Any], T]]:
    def call() -> T:
        try:
            return function()
        except Exception as error:
            problem = str(error) if isinstance(error, InputError) else one_line(error)
            raise InputError(f"({socket.gethostname()}): {problem}") from None

    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    # A fresh process each time, since one loads a plug-in only once.
    task = ray.remote(max_calls=1)(call)
    environment = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}} if with_gpus else {}
    calls = [
        task.options(
            num_cpus=0,
            runtime_env=environment,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
        ).remote()
        for node in nodes
    ]
    answers = []
    for node, pending in zip(nodes, calls, strict=True):
        try:
            answers.append((node, ray.get(pending)))
        except RayTaskError as error:
            name = f"{node['NodeManagerAddress']} {node['NodeID'][:8]}"
            raise InputError(f"--address: the node {name} {error.cause}") from None
    return answers
