"""What release 0.2 injected can be restored and upgraded. The files named injected-* are its real output."""

from pathlib import Path

import pytest

from agent.inject import kubernetes
from agent.inject.options import Options
from tests.inject.manifests import IMAGE, read

RELEASED = Path(__file__).parents[1] / "released" / "kubernetes"
# Each input, with the options that the release was given.
OPTIONS = {
    "by-hand.yaml": {},
    "sample-app.yaml": {},
    "annotated.yaml": {
        "app": "web",
        "variables": {
            "DRAIN_TLS_CERT": "/tls/tls.crt",
            "DRAIN_TLS_KEY": "/tls/tls.key",
            "DRAIN_STREAM_GRACE": "3s",
        },
    },
    "transparent.json": {"transparent": True},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_uninject_restores_it_byte_for_byte(name):
    assert (
        kubernetes.uninject((RELEASED / f"injected-{name}").read_text()).text == (RELEASED / name).read_text()
    )


@pytest.mark.parametrize("name", OPTIONS)
def test_a_new_inject_upgrades_it_and_keeps_its_options(name):
    original = (RELEASED / name).read_text()
    upgraded = kubernetes.inject((RELEASED / f"injected-{name}").read_text(), Options(IMAGE)).text
    assert read(upgraded) == read(kubernetes.inject(original, Options(IMAGE, **OPTIONS[name])).text)
    assert kubernetes.inject(upgraded, Options(IMAGE)).text == upgraded
    assert kubernetes.uninject(upgraded).text == original
