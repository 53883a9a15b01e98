"""Checks that Consul will do what the settings ask of it, without writing anything."""

from agent.consul.client import ConsulClient, Registration
from agent.consul.errors import ConsulError, Failure
from agent.consul.options import ConsulOptions
from agent.tools.validate.result import Result

_OR_TURN_OFF = "If the service is not in Consul, set DRAIN_CONSUL_MODE=off."
_GRANT_NODES = "Add to the token's policy: " + 'node_prefix "" { policy = "read" }'


async def diagnose(options: ConsulOptions) -> list[Result]:
    if options.mode == "off":
        return [Result("ok", "Consul", "not used: load balancers learn of a drain from /readyz")]
    client = ConsulClient(options.endpoint)
    results: list[Result] = []
    try:
        await _examine(client, options, results)
    except ConsulError as error:
        results.append(_failed(error, options))
    finally:
        await client.close()
    return results


async def _examine(client: ConsulClient, options: ConsulOptions, results: list[Result]) -> None:
    adopting = options.mode == "adopt"
    own = [] if adopting else list(options.services)
    found = await client.registrations([options.id_prefix] if adopting else [service.id for service in own])
    if not await client.has_leader():
        detail = f"{options.endpoint} answers, but its cluster has no leader"
        results.append(Result("FAIL", "Consul", detail, "Check Consul's servers."))
        return
    results.append(Result("ok", "Consul", f"{options.endpoint} answers"))
    if adopting:
        own = [registration.service for registration in found.values()]
        results.append(_adoption(sorted(service.name for service in own)))
    for name in sorted({service.name for service in own}):
        results.append(await _service_write(client, name))
    results.append(await _node_read(client, list(found.values())))


def _failed(error: ConsulError, options: ConsulOptions) -> Result:
    if error.failure is Failure.DENIED:
        fix = "Set CONSUL_HTTP_TOKEN or CONSUL_HTTP_TOKEN_FILE to a valid token."
        return Result("FAIL", "Consul token", f"{options.endpoint} denies access ({error})", fix)
    fix = "Check CONSUL_HTTP_ADDR and Consul's TLS variables."
    if options.endpoint.host == "127.0.0.1" and not options.endpoint.socket_path:
        fix += " In a container or a bridge network, 127.0.0.1 is not the host."
    return Result("FAIL", "Consul", f"{options.endpoint} cannot be used ({error})", f"{fix} {_OR_TURN_OFF}")


def _adoption(names: list[str]) -> Result:
    if names:
        return Result("ok", "Nomad's services", f"found {', '.join(names)}")
    detail = "none of this allocation's is registered yet, or the token may not read them"
    fix = f"Give the group a service, and the token service:write on it. {_OR_TURN_OFF}"
    return Result("FAIL", "Nomad's services", detail, fix)


async def _service_write(client: ConsulClient, name: str) -> Result:
    subject = f"Consul service {name}"
    try:
        allowed = await client.allows("service", name, "write")
    except ConsulError as error:
        if _acls_are_off(error):
            return Result("ok", subject, "may be written: ACLs are off")
        return Result("?", subject, f"cannot tell whether the token may write it, short of trying ({error})")
    if allowed:
        return Result("ok", subject, "the token may write it")
    fix = f'Add to the token\'s policy: service "{name}" {{ policy = "write" }}'
    return Result("FAIL", subject, "the token may not write it, so the agent cannot withdraw it", fix)


async def _node_read(client: ConsulClient, found: list[Registration]) -> Result:
    subject = "Consul catalog"
    node = next((registration.node for registration in found if registration.node), None)
    if not await (client.shows_node(node) if node else client.shows_any_node()):
        detail = "the token cannot read this node, so no withdrawal will be confirmed"
        return Result("FAIL", subject, detail, _GRANT_NODES)
    if node or await _reads_every_node(client):
        return Result("ok", subject, "this node can be read, so a withdrawal can be confirmed")
    return Result("?", subject, "cannot tell whether this node is among those that the token may read")


async def _reads_every_node(client: ConsulClient) -> bool:
    try:
        return await client.allows("node", "", "read")
    except ConsulError as error:
        return _acls_are_off(error)


def _acls_are_off(error: ConsulError) -> bool:
    return error.status == 401 and "acl support disabled" in str(error).lower()
