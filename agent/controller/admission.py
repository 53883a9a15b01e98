"""Answers an AdmissionReview. Every pod is allowed, with the agent if that is safe and unchanged if not."""

import base64
import json
from typing import Any, NamedTuple

import jsonpatch

from agent.base.logs import Logger
from agent.base.printable import printable
from agent.controller.api import Json
from agent.controller.injector import Injector
from agent.inject.refusal import RefusalError

log = Logger(__name__)

_VERSION, _KIND = "admission.k8s.io/v1", "AdmissionReview"


class Request(NamedTuple):
    uid: str
    namespace: str
    pod: Json | None  # None unless a pod is being created


def read(review: Any) -> Request:
    """Raise ValueError, with the cause, if `review` is not a request that can be answered."""
    if not isinstance(review, dict) or (review.get("apiVersion"), review.get("kind")) != (_VERSION, _KIND):
        raise ValueError(f"its apiVersion must be {_VERSION}, and its kind {_KIND}")
    request = review.get("request")
    if not isinstance(request, dict) or not isinstance(uid := request.get("uid"), str):
        raise ValueError("it has no request.uid")
    pod, namespace = request.get("object"), str(request.get("namespace", ""))
    if request.get("operation") != "CREATE" or request.get("subResource"):
        return Request(uid, namespace, None)
    if not isinstance(pod, dict) or not isinstance(pod.get("metadata"), dict):
        raise ValueError("it has no request.object with metadata")
    pod["metadata"]["namespace"] = namespace  # A pod that is being created may not name it yet.
    return Request(uid, namespace, pod if pod.get("kind", "Pod") == "Pod" else None)


def answer(request: Request, injector: Injector) -> tuple[str, Json]:
    """Return the result, for the metrics, and the AdmissionReview to send back."""
    result, fields = _decide(request, injector)
    response = {"uid": request.uid, "allowed": True, **fields}
    return result, {"apiVersion": _VERSION, "kind": _KIND, "response": response}


def _decide(request: Request, injector: Injector) -> tuple[str, Json]:
    try:
        if request.pod is None or (injected := injector.inject(request.pod)) is None:
            return "unchanged", {}
        patch = json.dumps(jsonpatch.make_patch(request.pod, injected).patch)
    except RefusalError as refusal:
        return "refused", _warning(str(refusal))
    except Exception:  # whatever goes wrong here must not keep a pod from starting
        log.exception("cannot add the agent; the pod is admitted unchanged", namespace=request.namespace)
        return "error", _warning("The controller could not read this pod. Its log has the details.")
    return "injected", {"patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}


def _warning(text: str) -> Json:
    """kubectl shows this to whoever creates the pod by hand, or in a dry run."""
    return {"warnings": [f"drain-agent was not added. {printable(text[:1000])}"]}
