import pytest

from tests.test_docs import write_examples


@pytest.fixture
def examples(tmp_path):
    write_examples(tmp_path)
    return tmp_path
