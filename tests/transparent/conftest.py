import pytest

from tests.transparent.pod import Pod


@pytest.fixture
def pod(tmp_path):
    with Pod(tmp_path) as pod:
        yield pod
