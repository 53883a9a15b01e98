"""The change to a pod that is given as plain data."""

import copy

import pytest

from agent.inject import kubernetes
from agent.inject.kubernetes.pod import has_agent, inject_pod, uninject_pod
from agent.inject.kubernetes.services import Retarget
from agent.inject.options import Options
from agent.inject.refusal import RefusalError
from tests.inject.inputs import ACCEPTED, INPUTS, NOTED, SCRAPED, printed_annotation
from tests.inject.manifests import (
    IMAGE,
    container,
    owned,
    read,
    service,
    template_of,
    with_annotations,
    workload,
)

OPTIONS = Options(IMAGE)


def pod(*containers, **fields):
    return workload(*containers, kind="Pod", **fields)


def admit(pod, *neighbours):
    return inject_pod(pod, OPTIONS, neighbours, owner="Deployment web", is_admission=True)


@pytest.mark.parametrize("name", [*ACCEPTED, *NOTED])
def test_a_plain_pod_gets_what_a_manifest_gets_and_can_be_restored(name):
    text, options = INPUTS[name]
    first, *neighbours = read(text)
    original = template_of(first)
    original["metadata"] |= {key: value for key, value in first["metadata"].items() if key == "namespace"}
    untouched = copy.deepcopy([original, neighbours])
    injected = inject_pod(original, options, neighbours).pod
    assert [original, neighbours] == untouched
    assert injected["spec"] == template_of(read(kubernetes.inject(text, options).text)[0])["spec"]
    assert has_agent(injected)
    assert inject_pod(injected, options, neighbours).pod == injected
    assert uninject_pod(injected) == original


def test_changes_to_services_are_returned_apart():
    (change,) = inject_pod(pod(), OPTIONS, [service(8080)]).service_changes
    assert change == Retarget(change.service, port=80, number=8080, name="http")
    assert change.service.fields == service(8080)


@pytest.mark.parametrize("web", [container(), container(port_name=None)])
def test_admission_refuses_a_service_by_number_and_each_fix_works(web):
    with pytest.raises(RefusalError, match="Name the port") as refused:
        admit(pod(web), service(8080))
    assert "--" not in str(refused.value)
    assert has_agent(admit(pod(), service("http")).pod)
    assert has_agent(
        admit(with_annotations(pod(web), printed_annotation(refused.value.fix)), service(8080)).pod
    )


def test_admission_goes_on_without_a_change_that_is_only_for_prometheus():
    result = admit(pod(), with_annotations(service(), SCRAPED))
    assert has_agent(result.pod)
    assert 'Service web with prometheus.io/port: "8080"' in result.notes[-1]


@pytest.mark.parametrize("unsuitable", [pod(hostNetwork=True), owned(pod(), "Job")])
def test_a_pod_that_can_never_have_the_agent_is_told_to_drop_its_label(unsuitable):
    with pytest.raises(RefusalError, match=r"Deployment web cannot have the agent.*Remove its label"):
        admit(unsuitable, service())


def test_a_meshs_proxy_is_not_taken_for_the_app():
    result = admit(pod(container("istio-proxy", 15090, "envoy"), container()))
    assert [("lifecycle" in each) for each in result.pod["spec"]["containers"]] == [False, True]
