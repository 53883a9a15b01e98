"""Refuses to restore a job if that would drop something that the user has written since `inject`.

Restoring removes each block that `inject` added, with all that is in it. So this compares the job with its
restored form: outside the agent's tasks, every value that has gone must be one that `inject` writes.
"""

import re
from collections import Counter
from collections.abc import Iterator

from agent.inject.nomad import tasks
from agent.inject.nomad.hcl import Block
from agent.inject.nomad.job import Expression, JobFile, Stanza
from agent.inject.nomad.marks import UP_TO_HERE
from agent.inject.nomad.ports import ADMIN_LABEL, ADMIN_PORT_KEY
from agent.inject.refusal import RefusalError

_NEVER_ADDED = ("task", "config", "transparent_proxy")
# By kind of block, the values that inject writes. For None, that is any value.
_WRITTEN: dict[str, dict[str, str | None]] = {
    "check": {"type": "http", "path": "/readyz", "interval": "1s", "timeout": "1s"}
    | dict.fromkeys(("name", "port", "address_mode")),
    "service": dict.fromkeys(("port", "task", "meta", "canary_meta")) | {"tags": "[]"},
    "proxy": dict.fromkeys(("local_service_port", "local_service_address")),
    "port": {"static": "0"},
}
# Nomad's API fills these in, so a JSON job that has been through it has them in the added blocks too.
_DEFAULTS = ("default", "auto", "host", "consul", "require_healthy")
# This is the tag for Prometheus at the front of a list, as HCL or JSON has it once the blanks are gone.
_OUR_TAG = rf"""["']{ADMIN_PORT_KEY}=[^"']*["']"""
_MARK = re.escape("".join(UP_TO_HERE.split()))
_OUR_TAG_IN_LIST = re.compile(rf"(?<=^\[){_OUR_TAG},?(?:{_MARK})?|^concat\(\[{_OUR_TAG}\],{_MARK}(.*)\)$")


def refuse_to_lose(given: JobFile, original: JobFile) -> None:
    for job, restored_job in zip(given.jobs, original.jobs, strict=True):
        for group, restored in zip(job.all("group"), restored_job.all("group"), strict=True):
            kept = Counter(_key(*each) for each in _values(restored))
            for block, name, value in _values(group):
                if kept[key := _key(block, name, value)]:
                    kept[key] -= 1
                elif not _is_from_inject(block, name, value, restored):
                    raise _refusal(group, block, name)


def _values(parent: Stanza) -> Iterator[tuple[Stanza, str, str]]:
    """Yield each attribute. A block that means something even when empty also counts, with no name."""
    for block in parent.children:
        if block.kind == "task" and (block.label in tasks.NAMES or "kind" in block):
            continue
        if block.kind in ("port", "sidecar_service"):
            yield block, "", ""
        for name, value in block.attributes.items() if block.kind not in _NEVER_ADDED else ():
            source = value.text if isinstance(value, Expression) else str(value)
            text = block.text(name) or "".join(source.split())
            yield block, name, _OUR_TAG_IN_LIST.sub(r"\1", text)
        yield from _values(block)


def _key(block: Stanza, name: str, value: str) -> tuple[str, ...]:
    return block.kind, block.label, name, value


def _is_from_inject(block: Stanza, name: str, value: str, restored: Stanza) -> bool:
    if _WRITTEN.get(block.kind, {}).get(name, False) in (None, value):
        return True
    if not isinstance(block.origin, Block) and value in _DEFAULTS:
        return True
    before = {(key, text) for each, key, text in _values(restored) if each.kind == block.kind}
    match block.kind, name:
        case "port", "":
            return block.label.partition("_")[0] == ADMIN_LABEL
        case "port", "to":
            configs = (each for each in restored.walk() if each.kind == "config")
            is_mapped = any(each.mapping("port_map").get(block.label) == value for each in configs)
            return block.label.startswith(ADMIN_LABEL) or is_mapped or ("static", value) in before
        case ("port", "static" | "host_network") | ("check_restart", _):
            return (name, value) in before
        case "service", "name":  # The name of a service that moves has the task's name filled in.
            services = (each for each in restored.walk() if each.kind == "service")
            return any("${" in (each.text("name") or "${BASE}") for each in services)
        case _:
            return block.kind in ("env", "meta", "canary_meta") and name.lower().startswith("drain_")


def _refusal(group: Stanza, block: Stanza, name: str) -> RefusalError:
    place = f'Group "{group.label}"'
    if isinstance(block.origin, Block):
        place = f"Line {(block.origin.attribute(name) or block.origin).line}"
    what = f"the {block.kind}'s {name}" if name else f"the {block.kind} {block.label}".rstrip()
    return RefusalError(
        f"{place}: {what} was edited in a part that inject wrote, and would be lost.",
        "Undo that edit, run uninject, make the edit in its result, and inject that with your flags.",
    )
