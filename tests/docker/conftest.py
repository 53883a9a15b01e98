import os
import uuid

import pytest

from tests.docker.service import Service
from tests.support.nomad import NomadClient
from tests.support.programs import unavailable
from tests.support.routers import Traefik


@pytest.fixture
def service(tmp_path):
    """The tests run on a node of the cluster: they reach its Consul on loopback."""
    if not os.environ.get("NOMAD_ADDR"):
        unavailable("set NOMAD_ADDR to a Nomad that has the Docker driver")
    consul_port = int(os.environ.get("CONSUL_HTTP_ADDR", ":8500").rpartition(":")[2])
    name = f"drain-test-{uuid.uuid4().hex[:8]}"
    with Traefik(tmp_path, [name], consul_port=consul_port) as router:
        service = Service(NomadClient(tmp_path, dict(os.environ)), name, router)
        yield service
        service.remove()
