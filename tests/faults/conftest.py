import pytest

from tests.faults.helpers import Trapped


@pytest.fixture
def sweep(tmp_path):
    trapped = Trapped(tmp_path)
    yield trapped
    trapped.release()
