"""What the controller reads from a pod: its workload, its agent's state, and whether it is stopping."""

import sys

from agent.controller.api import Json
from agent.controller.events import Workload
from agent.inject.kubernetes.sidecar import NAME as AGENT

LABEL = "drain-agent/inject"


def is_labelled(pod: Json) -> bool:
    return (pod["metadata"].get("labels") or {}).get(LABEL) == "true"


def has_opted_out(pod: Json) -> bool:
    """Return True if an annotation overrules the label, as it does for `inject`."""
    return str((pod["metadata"].get("annotations") or {}).get(LABEL)).lower() == "false"


def has_agent(pod: Json) -> bool:
    return _agent_in(pod["spec"], "initContainers", "containers") is not None


def agent_status(pod: Json) -> Json | None:
    return _agent_in(pod.get("status", {}), "initContainerStatuses", "containerStatuses")


def is_stopping(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"] or pod.get("status", {}).get("phase") in (
        "Succeeded",
        "Failed",
    )


def owner_of(metadata: Json) -> Workload:
    """Return the object's controlling owner. A pod that has none is its own workload."""
    owners = (each for each in metadata.get("ownerReferences", ()) if each.get("controller"))
    owner = next(owners, {"apiVersion": "v1", "kind": "Pod", **metadata})
    fields = (owner["apiVersion"], owner["kind"], metadata["namespace"], owner["name"], owner["uid"])
    return Workload(*map(sys.intern, fields))  # thousands of pods share these strings


def _agent_in(parent: Json, *lists: str) -> Json | None:
    return next((each for key in lists for each in parent.get(key) or () if each["name"] == AGENT), None)


class ReplicaSets:
    """Leads from a ReplicaSet to its Deployment or Rollout. A ReplicaSet carries its pods' labels."""

    def __init__(self) -> None:
        self._owners: dict[str, Workload] = {}

    def changed(self, replica_set: Json) -> None:
        metadata = replica_set["metadata"]
        if any(each.get("controller") for each in metadata.get("ownerReferences", ())):
            self._owners[metadata["uid"]] = owner_of(metadata)

    def gone(self, uid: str, _: Json | None) -> None:
        self._owners.pop(uid, None)

    def resolve(self, owner: Workload) -> Workload:
        return self._owners.get(owner.uid, owner)
