"""A lost or expired watch is resumed as Kubernetes' API concepts say."""

import pytest

from agent.controller import api
from agent.controller.watch import Watch
from tests.controller.objects import service
from tests.support.net import until


@pytest.fixture
def follow(cluster, start):
    """Starts a watch, and returns the names that it holds."""

    async def follow(resource=api.SERVICES):
        names = {}

        def changed(item):
            names[item["metadata"]["uid"]] = item["metadata"]["name"]

        watch = Watch(cluster, resource, "", changed, lambda uid, _: names.pop(uid))
        start(watch.run())
        await watch.listed.wait()
        return names.values()

    return follow


def verbs(stand_in):
    return [verb for verb, _, _ in stand_in.calls]


async def test_a_long_list_is_read_in_pages(stand_in, follow):
    for number in range(250):
        stand_in.put("services", service(app=f"a{number}"))
    assert len(await follow()) == 250
    assert verbs(stand_in).count("list") == 3


async def test_a_lost_watch_resumes_from_its_bookmark_and_lists_nothing(stand_in, follow):
    names = await follow()
    await until(lambda: stand_in.is_watched("services"))
    version = stand_in.bookmark("services")
    stand_in.is_silent = True
    stand_in.put("services", service())
    stand_in.faults["watch", "services"] = [503]
    stand_in.end_watches()
    await until(lambda: list(names) == ["web-service"])
    assert verbs(stand_in) == ["list", "watch", "watch", "watch"]
    assert stand_in.calls[-1][2]["resourceVersion"] == version


@pytest.mark.parametrize("form", ["event", "status"])
async def test_an_expired_watch_lists_again_and_finds_what_was_deleted(stand_in, follow, form):
    old = stand_in.put("services", service(app="old"))
    names = await follow()
    await until(lambda: stand_in.is_watched("services"))
    stand_in.is_silent = True
    stand_in.delete("services", old)
    stand_in.put("services", service(app="new"))
    stand_in.expire_history()
    stand_in.faults["watch", "services"] = [410] if form == "status" else []
    stand_in.end_watches()
    await until(lambda: list(names) == ["new-service"])
    assert verbs(stand_in)[:4] == ["list", "watch", "watch", "list"]


async def test_a_kind_that_the_cluster_lacks_is_empty_and_a_forbidden_one_is_not(stand_in, follow):
    assert (
        list(await follow(api.Resource("cilium.io/v2", "CiliumNetworkPolicy", "ciliumnetworkpolicies"))) == []
    )
    stand_in.put("services", service())
    stand_in.faults["list", "services"] = [403]
    assert list(await follow()) == ["web-service"]
