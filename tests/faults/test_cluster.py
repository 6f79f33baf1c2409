"""The documented steps for a cluster, on two hosts."""

import os
import re
from pathlib import Path

import pytest

from mers_ray import node
from tests.faults.helpers import NETWORK_CALLS, addresses_in, require_namespaces
from tests.faults.hosts import ADDRESS, HEAD, WORKER, two_hosts
from tests.support import wait_until

JOINED = ("--address", ADDRESS, "--nodes", "2")
ONE_CORE = ("taskset", "--cpu-list", str(max(os.sched_getaffinity(0))))
LOCAL = ("127.0.0.1", "::1", "0.0.0.0", "::")
ROUTE_LOOK_UPS = ("8.8.8.8", "2001:4860:4860::8888")  # to learn its own address, Ray connects a UDP socket
GPU = "--num-gpus=1"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require_namespaces("ip", "strace", "taskset")
    traces = tmp_path_factory.mktemp("traces")
    with two_hosts() as (head, worker):
        worker.start_node("--join", ADDRESS, GPU, prefix=[*NETWORK_CALLS, traces / "worker", *ONE_CORE])
        head.start_node("--head", ADDRESS, GPU, "--num-cpus=1", prefix=[*NETWORK_CALLS, traces / "head"])
        yield head, worker, traces


def test_a_host_is_lost_and_comes_back_while_trials_take_whole_gpus(cluster, sweep):
    head, worker, traces = cluster
    sweep.set("stall-last-episode")
    watched = [*head.prefix, *NETWORK_CALLS, traces / "driver"]
    with sweep.started(*JOINED, "--set", "resources.gpus=1", prefix=watched) as driver:
        wait_until(lambda: len(sweep.stalled()) == 2 or driver.poll() is not None)
        assert driver.poll() is None, driver.stdout.read()
        for host in head, worker:
            titles = [Path(f"/proc/{pid}/cmdline").read_text() for pid in host.processes()]
            assert sum(title.startswith("ray::SelectorActor") for title in titles) == 1
        worker.lose_power()
        # As a plain `ray start` does, it now tells Ray of all the machine's cores.
        worker.start_node("--join", ADDRESS, GPU, f"--num-cpus={os.cpu_count()}", prefix=ONE_CORE)
        wait_until(lambda: len(sweep.stalled()) == 3 or driver.poll() is not None)
        sweep.release()
        assert driver.wait(timeout=200) == 0, driver.stdout.read()
        printed = driver.stdout.read()
    assert "2 CPUs and 2 GPUs (logical)" in printed and "It goes on in a new one" in printed
    sweep.assert_undisturbed()
    assert set((sweep.folder / "homes").read_text().split()) == {str(Path.home())}
    for trace in traces.iterdir():
        contacted = {address.removeprefix("::ffff:") for address in addresses_in(trace)}
        assert HEAD in contacted and contacted <= {HEAD, WORKER, *LOCAL, *ROUTE_LOOK_UPS}, trace.name


def test_a_node_that_cannot_see_the_output_folder_is_named_before_any_training(cluster, sweep):
    sweep.out.mkdir()
    private_disk = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && "$@"', sweep.out]
    with sweep.started(*JOINED, prefix=[*cluster[0].prefix, *private_disk]) as driver:
        assert driver.wait(timeout=120) == 2
        printed = driver.stdout.read()
    assert re.search(rf"error: --address: the node 192\.0\.2\.[12] .* it cannot see {sweep.out}\.", printed)
    assert "Hardware: 2 CPUs" in printed  # the worker's affinity counts, whatever Ray was told
    assert not (sweep.folder / "embedded").exists()


@pytest.mark.parametrize(
    ("token", "address", "message"),
    [("", ADDRESS, "RAY_AUTH_TOKEN is not set"), ("x", HEAD, "HOST:PORT"), ("x", "127.0.0.1:6380", "no other node")],
)
def test_a_head_that_could_not_work_is_refused(token, address, message, monkeypatch, capsys):
    monkeypatch.setenv("RAY_AUTH_TOKEN", token)
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    assert node.main(["--head", address]) == 2
    assert message in capsys.readouterr().err
