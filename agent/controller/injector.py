"""Applies `inject`'s plan to a pod, and adds the checks that only a live cluster allows."""

from dataclasses import replace

from agent.controller import limit_ranges, pods
from agent.controller.api import Json
from agent.controller.surroundings import Surroundings
from agent.inject.kubernetes import record
from agent.inject.kubernetes.fields import copy
from agent.inject.kubernetes.pod import inject_pod, uninject_pod
from agent.inject.options import Options
from agent.inject.refusal import RefusalError

_POD_SECURITY = "pod-security.kubernetes.io/enforce"


class Injector:
    def __init__(self, image: str, own_namespace: str, surroundings: Surroundings) -> None:
        self._options, self._surroundings = Options(image), surroundings
        self._excluded = (own_namespace, "kube-system")

    def inject(self, pod: Json) -> Json | None:
        """Return the pod with the agent, or None if it has the agent or does not ask for it.

        Raise RefusalError if the agent cannot be added safely.
        """
        if not pods.is_labelled(pod) or pods.has_opted_out(pod) or pods.has_agent(pod):
            return None
        if (namespace := pod["metadata"]["namespace"]) in self._excluded:
            raise RefusalError(
                f"Pods in the namespace {namespace} are never given the agent.",
                f"Move the workload to another namespace, or remove the label {pods.LABEL}.",
            )
        around = self._around(pod)
        injected = inject_pod(pod, self._options, around, is_admission=True).pod
        if injected == pod:
            raise RefusalError(
                f"The pod has the annotation {record.ANNOTATION}, but not the agent that it describes.",
                "Start from the manifest as it was before inject.",
            )
        own = {each["name"] for each in pod["spec"].get("initContainers") or ()}
        added = [each for each in injected["spec"]["initContainers"] if each["name"] not in own]
        _check_pod_security(added, around)
        limit_ranges.fit(injected["spec"], added, [each for each in around if each["kind"] == "LimitRange"])
        return injected

    def later_problem(self, pod: Json) -> str:
        """Return what a later Service or policy has made wrong for a pod that has the agent."""
        try:
            recorded, original = record.read(copy(pod)), uninject_pod(pod)
        except RefusalError:  # Another webhook has changed the pod since.
            return ""
        # The webhook did not add this pod's agent, and cannot repeat the `inject` run that did.
        if not recorded or recorded.named:
            return ""
        options = replace(self._options, app=recorded.app, transparent=recorded.transparent)
        problem = _refusal(original, options, self._around(pod))
        # A refusal that also comes without any Service or policy is not reported. Its cause is a change to
        # the pod itself, such as one that a mesh made.
        return problem if problem and problem != _refusal(original, options, []) else ""

    def _around(self, pod: Json) -> list[Json]:
        return self._surroundings.around(pod["metadata"]["namespace"], pod["metadata"]["labels"])


def _refusal(pod: Json, options: Options, around: list[Json]) -> str:
    try:
        inject_pod(pod, options, around, is_admission=True)
    except RefusalError as refusal:
        return str(refusal)
    return ""


def _check_pod_security(added: list[Json], around: list[Json]) -> None:
    """The API server checks Pod Security after the webhooks, and would reject the whole pod."""
    labels: Json = next(
        (each["metadata"].get("labels", {}) for each in around if each["kind"] == "Namespace"), {}
    )
    level = labels.get(_POD_SECURITY, "privileged")
    if level != "privileged" and any(each["securityContext"]["capabilities"].get("add") for each in added):
        raise RefusalError(
            f"Transparent mode needs NET_ADMIN and NET_RAW, which the {level} Pod Security level forbids.",
            "Remove the pod annotation drain-agent/transparent, and let the Service name the port.",
        )
