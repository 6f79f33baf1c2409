"""The one way to start or join Ray.

A plain `ray.init()` listens on the routable address even when given 127.0.0.1, and asks cloud metadata
addresses where it runs even with usage statistics off. This start does neither.
"""

import os
import secrets
import signal
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mers_ray.common.errors import InputError, one_line
from mers_ray.common.hardware import Hardware

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # so a relative path means in a trial what it means in `mers_ray.run`
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the store and MLflow are the record
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune would return as if it had finished
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a failed run has no score
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # a sweep resumes from the store, never from Tune's state
}
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def local_ray(machine: Hardware) -> Iterator[None]:
    """Start a private Ray on this machine. Inside another such block, share that one."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    workers = {"env_vars": {"HOME": str(Path.home())}}  # trials need the user's own caches
    with tempfile.TemporaryDirectory(prefix="mers-ray-") as home:
        try:
            with private_start(Path(home)):
                _init(
                    address="local",
                    include_dashboard=False,
                    _node_ip_address="127.0.0.1",
                    num_cpus=machine.cpus,
                    num_gpus=machine.gpus,
                    runtime_env=workers,
                )
            yield
        finally:
            _shut_down()


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    if address.strip().lower() == "local":
        raise InputError("--address local: leave --address out, and a private Ray starts on this machine.")
    os.environ.update(QUIET)
    try:
        try:
            _init(address=address)
        except Exception as error:
            raise InputError(f"--address {address}: could not join a Ray cluster ({one_line(error)})") from error
        yield
    finally:
        _shut_down()


@contextmanager
def private_start(home: Path) -> Iterator[None]:
    """Ray processes started in this block stay on loopback. `home` has to outlive them."""
    if "ray" in sys.modules and not LOOPBACK_ONLY.items() <= os.environ.items():
        raise RuntimeError("Ray was imported too early to be kept on loopback. Import it after this start.")
    # With a cluster config in its home, Ray does not ask which cloud it is in.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    # Python and Ray would otherwise look for these two under HOME, which differs between the processes.
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    real_home = str(Path.home())
    os.environ.update(QUIET | LOOPBACK_ONLY, HOME=str(home))
    try:
        yield
    finally:
        os.environ["HOME"] = real_home


def _init(**options: Any) -> None:
    import ray

    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(**options)
    finally:
        signal.signal(signal.SIGTERM, on_terminate)  # Ray puts in its own


def _shut_down() -> None:
    if "ray" in sys.modules:
        sys.modules["ray"].shutdown()
