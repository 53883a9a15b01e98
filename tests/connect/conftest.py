import os

import pytest

from tests.connect.shop import Shop
from tests.support.programs import unavailable


@pytest.fixture
def shop(tmp_path):
    """The tests run on the cluster's only node, whose Docker engine holds the images that they build."""
    if not os.environ.get("NOMAD_ADDR"):
        unavailable("set NOMAD_ADDR to a Nomad that has the Docker driver and Consul Connect")
    shop = Shop(tmp_path)
    try:
        shop.prepare()
        yield shop
    finally:
        shop.remove()
