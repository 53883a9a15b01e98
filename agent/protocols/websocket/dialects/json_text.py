"""Reads as little of a JSON message as a dialect needs.

Parsing a long message whole would cost many times what forwarding it does. Its id and its type stand before
or after its payload, so the members at its two ends are tried first.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from agent.protocols.tracker import LostTrack
from agent.protocols.websocket.messages import Excerpt

Members = dict[str, Any]

_SHORT_BYTES = 512
_HEAD_BYTES, _TAIL_BYTES = 160, 128
# Plain members that run up to the last brace can belong only to the outermost object.
_find_last_members = re.compile(rb'(?:,\s*+"\w++"\s*+:\s*+(?:"[^"\\]*+"|[\w.-]++)\s*+)++\}\s*+\Z').search


@cache
def _parser() -> Callable[..., Any]:
    """Load the parser at its first use. It takes 4 MiB, and most services have no WebSockets."""
    from pydantic_core import from_json

    return from_json


def value_of(text: bytes, are_enough: Callable[[Members], bool]) -> Any:
    """Parse a message. Of a long object, return only the members at its ends if they `are_enough`."""
    if len(text) > _SHORT_BYTES:
        if are_enough(members := _members_at_ends(text)):
            return members
        if type(text) is Excerpt:
            raise LostTrack
    try:
        return _parser()(text, cache_strings=False)
    except ValueError:
        raise LostTrack from None


def members_of(text: bytes, are_enough: Callable[[Members], bool]) -> Members:
    """Do the same for a message that must be an object."""
    if type(members := value_of(text, are_enough)) is not dict:
        raise LostTrack
    return members


def _members_at_ends(text: bytes) -> Members:
    try:
        members = _parser()(text[:_HEAD_BYTES], cache_strings=False, allow_partial="trailing-strings")
    except ValueError:
        return {}
    if type(members) is not dict:
        return {}
    if members:
        members[next(reversed(members))] = ...  # The last value may be cut short, so only its name counts.
    if last := _find_last_members(text, len(text) - _TAIL_BYTES):
        members.update(value_of(b"{" + last[0][1:], bool))
    return members
