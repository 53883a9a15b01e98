import os
import shutil

import pytest

from tests.kubernetes.cluster import Namespace
from tests.kubernetes.release import Release


@pytest.fixture(autouse=True)
def only_when_asked(request):
    """Neither a broad `-m` nor kubectl's default configuration may lead a test into someone's cluster."""
    if request.config.getoption("markexpr").strip() != "kubernetes":
        pytest.skip("runs only under `pytest -m kubernetes`")
    if not os.environ.get("KUBECONFIG"):
        pytest.fail("set KUBECONFIG to a cluster that these tests may deploy to", pytrace=False)
    if not shutil.which("kubectl"):
        pytest.fail("kubectl is missing: put it on PATH", pytrace=False)


@pytest.fixture
def namespace(tmp_path):
    with Namespace(tmp_path) as created:
        yield created


@pytest.fixture
def release(request, tmp_path, namespace):
    """The controller's chart, ready to be installed for `namespace`. A parameter picks Helm's version."""
    (folder := tmp_path / "release").mkdir()
    with Namespace(folder) as home, Release(home, namespace, getattr(request, "param", 4)) as created:
        yield created
