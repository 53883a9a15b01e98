"""The reader and the writer for jobs in the JSON of Nomad's API."""

import copy
import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

from agent.config.values import duration
from agent.inject.edits import apply
from agent.inject.nomad import hcl, json_record
from agent.inject.nomad.job import AGENT_TASK, Add, Change, Merge, Prepend, Remove, Set, Stanza, Value
from agent.inject.nomad.json_text import Node
from agent.inject.refusal import RefusalError

Object = dict[str, Any]
RECORD = "drain_agent_undo"  # a key in the meta of the agent's task
_SECOND = 10**9
_LISTS = {
    "group": "TaskGroups",
    "task": "Tasks",
    "network": "Networks",
    "port": "DynamicPorts",
    "service": "Services",
    "check": "Checks",
    "template": "Templates",
    "artifact": "Artifacts",
}
_STATIC_PORTS = "ReservedPorts"
_RENAMED = {
    "port": "PortLabel",
    "static": "Value",
    "task": "TaskName",
    "memory": "MemoryMB",
    "restart": "RestartPolicy",
}
_DURATIONS = {"kill_timeout", "shutdown_delay", "progress_deadline", "interval", "timeout", "delay", "grace"}
_OF_SEVERAL_WORDS = (
    *("address_mode", "canary_meta", "change_signal", "check_restart", "exclude_inbound_ports"),
    *("exclude_outbound_ports", "host_network", "ignore_warnings", "kill_signal", "kill_timeout"),
    *("local_service_address", "local_service_port", "on_update", "progress_deadline", "shutdown_delay"),
    *("sidecar_service", "transparent_proxy"),
)
# Nomad reads a key in any letter case.
_NAMES = (
    {name.replace("_", ""): name for name in _OF_SEVERAL_WORDS}
    | {key.lower(): name for name, key in (*_LISTS.items(), *_RENAMED.items())}
    | {_STATIC_PORTS.lower(): "port"}
)
_LIST_KEYS = {key.lower() for key in (*_LISTS.values(), _STATIC_PORTS)}
_USERS_OWN_KEYS = ("config", "env", "meta", "canary_meta", "header")
_ZERO_COUNTS = ("count", "canary", "progress_deadline")  # Elsewhere the API writes 0 for "not set".
_FROM_NOMAD = "Pass the JSON that `nomad job run -output FILE` or `nomad job inspect JOB` prints."


class JsonFile:
    def __init__(self, text: str) -> None:
        self._saved = text
        self._data = _parse(text)

    @cached_property
    def jobs(self) -> list[Stanza]:
        job = self._data.get(_key(self._data, "Job"), self._data)
        if not isinstance(job, dict) or not job.get(_key(job, _LISTS["group"])):
            raise RefusalError("The JSON has no TaskGroups, so it is not a job of Nomad's API.", _FROM_NOMAD)
        return [_read("job", job)]

    @property
    def text(self) -> str:
        edits = []
        for old, group in zip(self._saved_groups(), self.jobs[0].all("group"), strict=True):
            if old.value != group.origin:
                new = copy.deepcopy(group.origin)
                record = [entry for entry, _ in json_record.differences(old, new)]
                agent = new[_key(new, _LISTS["task"])][-1]
                agent.setdefault("Meta", {})[RECORD] = json.dumps(record, separators=(",", ":"))
                edits += [edit for _, some in json_record.differences(old, new) for edit in some]
        return apply(self._saved, edits)

    def changed(self, changes: Sequence[Change]) -> Self:
        result = copy.copy(self)
        del result.jobs
        copies: dict[int, Any] = {}
        result._data = copy.deepcopy(self._data, copies)
        for change in changes:
            stanza = change.parent if isinstance(change, Add | Remove) else change.stanza
            _change(copies[id(stanza.origin)], change, copies)
        for network in (each for each in result.jobs[0].walk() if each.kind == "network"):
            _sort_ports(network.origin)
        return result

    def restored(self) -> Self:
        edits = []
        try:
            for node, group in zip(self._saved_groups(), self.jobs[0].all("group"), strict=True):
                for task in group.all("task"):
                    if task.label == AGENT_TASK and (record := task.mapping("meta").get(RECORD)):
                        edits += json_record.undo(node, json.loads(record))
            return type(self)(apply(self._saved, edits)) if edits else self
        except (ValueError, TypeError, LookupError, RecursionError):
            raise RefusalError(
                f"The meta {RECORD} of the agent's task is damaged, so the job cannot be restored.",
                "Start again from the job as it was before inject.",
            ) from None

    def _saved_groups(self) -> list[Node]:
        root = Node.at(self._saved, 0)
        job = root.members.get(_key(root.value, "Job"), root) if self.jobs else root
        return list(job.members[_key(job.value, _LISTS["group"])].members.values())


def _parse(text: str) -> Object:
    hcl.refuse_deep_nesting(text)
    try:
        data: Object = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise RefusalError(f"The job is not valid JSON: {error}.", _FROM_NOMAD) from None
    return data


def _without_repeats(pairs: list[tuple[str, Any]]) -> Object:
    if len(result := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return result


def _key(data: Object, key: str) -> str:
    """Return the key as this object spells it."""
    return next((each for each in data if each.lower() == key.lower()), key)


def _read(kind: str, data: Object) -> Stanza:
    if kind in _USERS_OWN_KEYS:
        return Stanza(kind, "", {key: value for key, value in data.items() if value is not None}, origin=data)
    attributes, children = {}, []
    for key, value in data.items():
        name = _NAMES.get(key.lower(), key.lower())
        if key.lower() in _LIST_KEYS and value is not None:
            if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
                raise RefusalError(f"The job's {key} is not a list of objects.", _FROM_NOMAD)
            children += [_read(name, each) for each in value]
        elif isinstance(value, dict):
            children += [_read(name, value)] if value or name != "header" else []
        elif value or (value == 0 and name in _ZERO_COUNTS):
            is_duration = name in _DURATIONS and isinstance(value, int) and abs(value) < 2**63
            attributes[name] = (
                f"{value / _SECOND:.3f}".rstrip("0").rstrip(".") + "s" if is_duration else value
            )
    label = (
        attributes.pop("label" if kind == "port" else "name", "") if kind in ("group", "task", "port") else ""
    )
    source = json.dumps(data) if kind in ("group", "task", "service", "template") else ""
    return Stanza(kind, str(label), attributes, children, source, data)


def _change(data: Object, change: Change, copies: dict[int, Any]) -> None:
    match change:
        case Add(_, stanza):
            _add(data, stanza)
        case Remove(_, stanza):
            gone = copies[id(stanza.origin)]
            for key, value in data.items():
                if isinstance(value, list):
                    data[key] = [each for each in value if each is not gone]
                elif value is gone:
                    data[key] = None
        case Set(stanza, name, value):
            _set(data, stanza.kind, name, value)
        case Prepend(stanza, name, values):
            old = stanza.value(name) or []
            _set(data, stanza.kind, name, [*values, *(old if isinstance(old, list) else [old])])
        case Merge(stanza, kind, entries):
            old = found.origin if (found := stanza.first(kind)) else {}
            data[_key(data, _api_name(kind))] = old | {k: v for k, v in entries.items() if k not in old}


def _api_name(name: str) -> str:
    return _RENAMED.get(name) or name.title().replace("_", "")


def _set(data: Object, kind: str, name: str, value: Value) -> None:
    if kind in _USERS_OWN_KEYS:
        data[name] = value
    else:
        is_duration = name in _DURATIONS and isinstance(value, str)
        data[_key(data, _api_name(name))] = round(duration(str(value)) * _SECOND) if is_duration else value


def _add(parent: Object, stanza: Stanza) -> None:
    data = copy.deepcopy(stanza.origin) or {}
    if stanza.label:
        _set(data, stanza.kind, "label" if stanza.kind == "port" else "name", stanza.label)
    for name, value in stanza.attributes.items():
        _set(data, stanza.kind, name, value)
    for child in [] if stanza.origin else stanza.children:
        _add(data, child)
    if stanza.kind in _LISTS:
        key = _key(parent, _STATIC_PORTS if stanza.value("static") else _LISTS[stanza.kind])
        parent[key] = [*(parent.get(key) or []), data]
    else:
        parent[_key(parent, _api_name(stanza.kind))] = data


def _sort_ports(network: Object) -> None:
    """Move each port that has given its number to the agent into the list of dynamic ports."""
    static, dynamic = _key(network, _STATIC_PORTS), _key(network, _LISTS["port"])
    if freed := [port for port in network.get(static) or [] if port.get(_key(port, "Value")) == 0]:
        network[static] = [port for port in network[static] if port not in freed]
        network[dynamic] = [*(network.get(dynamic) or []), *freed]
