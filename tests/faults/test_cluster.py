import os
import secrets
import subprocess
import sys

import pytest

from mers_ray.driver.ray.start import LOOPBACK_ONLY
from tests.faults.helpers import require_namespaces
from tests.support import ROOT, wait_until


@pytest.fixture(scope="module")
def cluster():
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ.update(LOOPBACK_ONLY)
    command = [sys.executable, "-m", "tests.faults.two_nodes"]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as nodes:
        yield nodes.stdout.readline().strip(), nodes


def test_a_node_is_lost_and_another_joins_while_trials_take_whole_logical_gpus(cluster, sweep):
    address, nodes = cluster
    sweep.set("stall-last-episode")
    with sweep.started("--address", address, "--set", "resources.gpus=1") as driver:
        # One on each node, though the actor has a share of one of the two GPUs.
        wait_until(lambda: len(sweep.stalled()) == 2 or driver.poll() is not None)
        nodes.stdin.write("swap\n")
        assert nodes.stdout.readline() == "swapped\n"
        wait_until(lambda: len(sweep.stalled()) == 3 or driver.poll() is not None)
        sweep.release()
        assert driver.wait(timeout=200) == 0, driver.stdout.read()
        assert "2 CPUs and 2 GPUs (logical)" in driver.stdout.read()
    sweep.assert_undisturbed()


def test_a_node_that_cannot_see_the_output_folder_is_named_before_any_training(cluster, sweep):
    require_namespaces()
    sweep.out.mkdir()
    private_disk = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && "$@"', sweep.out]
    with sweep.started("--address", cluster[0], prefix=private_disk) as driver:
        assert driver.wait(timeout=120) == 2
        assert "error: --address: the node 127.0.0.1" in (printed := driver.stdout.read())
    assert f"it cannot see {sweep.out}." in printed and not (sweep.folder / "embedded").exists()
