"""Through a real API server, the webhook gives the same pod as `inject` for the inputs of its tests."""

import json
from functools import partial

import pytest
from kubernetes_asyncio import client

from agent.controller import api
from agent.controller.metrics import Metrics
from tests.controller import corpus
from tests.kubernetes.cluster import AGENT_IMAGE
from tests.support.net import until

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(900)]

LABEL = "drain-agent/inject"


async def dry_run(cluster, pod):
    """Return the annotations and the spec that the API server would store, with its defaults filled in."""
    pod["spec"]["automountServiceAccountToken"] = False  # Its volume has a random name.
    for volume in pod["spec"].get("volumes", ()):
        volume.get("secret", {}).setdefault("secretName", "tls")  # One input leaves it out.
    stored = await cluster.create(api.PODS.path(pod["metadata"]["namespace"]) + "?dryRun=All", pod)
    annotations = stored["metadata"].get("annotations", {})
    # The webhook sees a pod with the defaults filled in, so it records those too as values that it replaced.
    recorded = json.loads(annotations.get(corpus.RECORD, "{}")) | {"was": None}
    return annotations | {corpus.RECORD: recorded}, stored["spec"]


async def gives(cluster, pod, expected):
    return await dry_run(cluster, pod) == expected


def namespace_labels(given):
    return next((each["metadata"]["labels"] for each in given.neighbours if each["kind"] == "Namespace"), {})


async def test_the_webhooks_pod_equals_injects(namespace, release):
    namespace.allow_capabilities()
    inputs = {
        name: corpus.load(name, AGENT_IMAGE, namespace.name, {"input": str(number)})
        for number, name in enumerate(corpus.NAMES)
    }
    inputs = {name: each for name, each in inputs.items() if each.expected and not each.changes_a_service}
    async with client.ApiClient(await api.load_configuration()) as api_client:
        cluster = api.Api(api_client, Metrics().api_errors)
        for each in inputs.values():
            # Policies only cause refusals, and this cluster lacks most of their kinds.
            for service in (neighbour for neighbour in each.neighbours if neighbour["kind"] == "Service"):
                if service["apiVersion"] == "v1" and service["metadata"]["namespace"] == namespace.name:
                    service["metadata"]["name"] += "-" + each.pod["metadata"]["labels"]["input"]
                    await cluster.create(api.SERVICES.path(namespace.name), service)
        release.install("replicaCount=1", "webhook.timeoutSeconds=30")
        # An input that labels its namespace would change the others, so it comes last.
        for name, each in sorted(inputs.items(), key=lambda item: bool(namespace_labels(item[1]))):
            del each.expected["metadata"]["labels"][LABEL]  # The webhook must not see this one.
            expected = await dry_run(cluster, each.expected)
            if labels := namespace_labels(each):
                await cluster.patch(
                    api.NAMESPACES.path(name=namespace.name), {"metadata": {"labels": labels}}
                )
                await until(partial(gives, cluster, each.pod, expected), f"the webhook to notice: {name}")
            assert await dry_run(cluster, each.pod) == expected, name
    print(f"compared {len(inputs)} inputs")
    assert len(inputs) > 30
