import re
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from mers_ray.store.folder import Store
from tests.commands.helpers import assert_mlflow_matches
from tests.support import finish, jobs_of, numbers, read_rows, require, wait_until

BASE = {"method": "trapped_method", "selector": "trapped_selector", "embeddings": ["model", "trapped_embedding"]}
# Then comes the file for the trace, and the command.
NETWORK_CALLS = "strace -f --seccomp-bpf -qq -e trace=connect,bind,sendto,sendmsg,sendmmsg -e signal=none -o".split()  # noqa: SIM905


class Trapped:
    """A sweep of three runs with the plug-ins of traps.py, and the numbers that it gives undisturbed."""

    def __init__(self, folder):
        self.folder, self.path, self.out = folder, folder / "sweep.yaml", folder / "runs"
        shutil.copy(Path(__file__).with_name("traps.py"), folder)
        jobs = jobs_of(folder, BASE, plugins=["traps.py"], grid={"seed": [0, 1, 2]})
        self.expected = {job.run_id: numbers(finish(job, folder / "undisturbed").record) for job in jobs}
        (folder / "embedded").unlink()
        (folder / "homes").unlink()

    def set(self, *traps):
        for name in traps:
            (self.folder / name).touch()

    def release(self):
        for path in self.folder.glob("stall*"):
            path.unlink()

    def stalled(self):
        return [int(path.name.removeprefix("stalled-")) for path in self.folder.glob("stalled-*")]

    @contextmanager
    def started(self, *options, prefix=()):
        command = [*prefix, sys.executable, "-m", "mers_ray.sweep", self.path, "--out", self.out, *options]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
        ) as driver:
            try:
                yield driver
            finally:
                driver.kill()

    def wait_for_stall(self, driver):
        wait_until(lambda: self.stalled() or driver.poll() is not None)
        assert driver.poll() is None, driver.stdout.read()

    def assert_undisturbed(self, name="sweep"):
        store, rows = Store(self.out), read_rows(self.out / name / "results.csv")
        assert {row["run_id"]: numbers(store.record(row["run_id"])) for row in rows} == self.expected
        assert_mlflow_matches(self.out, rows, name=name)
        assert (self.folder / "embedded").read_text() == "xx"  # once for each episode that selects


def addresses_in(trace):
    return set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace.read_text(errors="replace")))


def all_gone(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def require_namespaces(*programs):
    works = shutil.which("unshare") and subprocess.run(["unshare", "--mount", "--net", "true"]).returncode == 0
    require(works and all(map(shutil.which, programs)), f"root on Linux, with unshare {' '.join(programs)}")
