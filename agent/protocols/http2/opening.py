"""Recognises HTTP/2 from the first bytes of either side."""

import re

from agent.protocols.http2.frames import PREFACE

_EMPTY_SETTINGS = b"\0\0\0\4\0\0\0\0\0"
_match_settings = re.compile(rb"\x00..\x04\x00{5}", re.DOTALL).match


def opens_with_preface(seen: bytes, new_bytes: int) -> bool | None:
    if not PREFACE.startswith(seen[: len(PREFACE)]):
        return False
    return True if len(seen) >= len(PREFACE) else None


def may_be_settings(seen: bytes) -> bool:
    """Return True if these bytes could begin a SETTINGS frame, which gRPC servers send unprompted."""
    return _match_settings(seen + _EMPTY_SETTINGS[len(seen) :]) is not None
