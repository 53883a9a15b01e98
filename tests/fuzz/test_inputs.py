"""The fuzzer's target, on its seeds and on every input that has made it fail."""

from pathlib import Path

import pytest

from tests.fuzz import target
from tests.fuzz.dialect_scene import DialectScene
from tests.fuzz.http1_scene import Http1Scene
from tests.fuzz.http2_scene import Http2Scene
from tests.fuzz.websocket_scene import WebSocketScene

FINDINGS = sorted(Path(__file__).with_name("findings").glob("*"))


def test_the_seeds_neither_raise_nor_get_altered():
    for seed in target.scripts():
        target.check(seed)


@pytest.mark.parametrize("scene", target.SCENES)
def test_what_a_drain_sends_satisfies_other_peoples_parsers(scene):
    for seed in range(150):
        target.check(target.choices(scene, seed))


@pytest.mark.parametrize(
    ("scene", "name"),
    [
        (Http1Scene, "streams.events.EventStream.at_boundary"),
        (Http1Scene, "streams.compressed.CompressedEvents.at_boundary"),
        (WebSocketScene, "websocket.frames.FrameReader.between_messages"),
        (Http2Scene, "http2.tracker.Direction.accepts_frame"),
    ],
)
def test_a_goodbye_in_the_wrong_place_is_noticed(scene, name, monkeypatch):
    monkeypatch.setattr(f"agent.protocols.{name}", True)
    with pytest.raises(AssertionError):
        for seed in range(1000):
            target.check(target.choices(scene, seed))


def test_a_dialect_that_misses_calls_is_noticed(monkeypatch):
    monkeypatch.setattr("agent.protocols.websocket.dialects.dialect.Dialect.open_call", lambda *_, **__: None)
    with pytest.raises(AssertionError, match=r"a call open|not counted"):
        for seed in range(1000):
            target.check(target.choices(DialectScene, seed))


@pytest.mark.parametrize("path", FINDINGS, ids=lambda path: path.name)
def test_a_past_finding_stays_fixed(path):
    target.check(path.read_bytes())
