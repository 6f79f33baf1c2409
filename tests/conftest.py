import os

import pytest
import torch

from mers_ray.common.hardware import this_machine
from mers_ray.config.plugins import load_plugins
from mers_ray.driver.ray.start import local_ray


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["MERS_RAY_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture(autouse=True)
def _same_start():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    load_plugins([])


@pytest.fixture(scope="session")
def shared_ray(_own_cache):
    """Sweeps that run inside the test process use this cluster in place of starting their own."""
    with local_ray(this_machine()):
        yield


def pytest_collection_modifyitems(items):
    """The long files first, so that neither worker is left with one at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("faults", "search", "report"))
