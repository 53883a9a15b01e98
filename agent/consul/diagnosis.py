"""Whether Consul will do what the settings ask of it, found out by reading only."""

from dataclasses import dataclass

from agent.consul.client import ConsulClient, Registration
from agent.consul.errors import ConsulError, Failure
from agent.consul.options import ConsulOptions

_OR_TURN_OFF = "If the service is not in Consul, set DRAIN_CONSUL_MODE=off."
_GRANT_NODES = "Add to the token's policy: " + 'node_prefix "" { policy = "read" }'


@dataclass(frozen=True)
class Finding:
    """Where it cannot be told, `ok` is True and `detail` begins with "cannot tell"."""

    ok: bool
    subject: str
    detail: str
    fix: str = ""


async def diagnose(options: ConsulOptions) -> list[Finding]:
    if options.mode == "off":
        return [Finding(True, "Consul", "not used: readiness alone withdraws the instance")]
    client = ConsulClient(options.endpoint)
    findings: list[Finding] = []
    try:
        await _examine(client, options, findings)
    except ConsulError as error:
        findings.append(_failed(error, options))
    finally:
        await client.close()
    return findings


async def _examine(client: ConsulClient, options: ConsulOptions, findings: list[Finding]) -> None:
    adopting = options.mode == "adopt"
    own = [] if adopting else list(options.services)
    found = await client.registrations([options.id_prefix] if adopting else [service.id for service in own])
    if not await client.has_leader():
        detail = f"{options.endpoint} answers, but its cluster has no leader"
        findings.append(Finding(False, "Consul", detail, "Check Consul's servers."))
        return
    findings.append(Finding(True, "Consul", f"{options.endpoint} answers"))
    if adopting:
        own = [registration.service for registration in found.values()]
        findings.append(_adoption(sorted(service.name for service in own)))
    for name in sorted({service.name for service in own}):
        findings.append(await _service_write(client, name))
    findings.append(await _node_read(client, list(found.values())))


def _failed(error: ConsulError, options: ConsulOptions) -> Finding:
    if error.failure is Failure.DENIED:
        fix = "Set CONSUL_HTTP_TOKEN or CONSUL_HTTP_TOKEN_FILE to a valid token."
        return Finding(False, "Consul token", f"{options.endpoint} denies access ({error})", fix)
    fix = "Check CONSUL_HTTP_ADDR and Consul's TLS variables."
    if options.endpoint.host == "127.0.0.1" and not options.endpoint.socket_path:
        fix += " In a container or a bridge network, 127.0.0.1 is not the host."
    return Finding(False, "Consul", f"{options.endpoint} cannot be used ({error})", f"{fix} {_OR_TURN_OFF}")


def _adoption(names: list[str]) -> Finding:
    if names:
        return Finding(True, "Nomad's services", f"found {', '.join(names)}")
    detail = "none of this allocation's is registered yet, or the token may not read them"
    fix = f"Give the group a service, and the token service:write on it. {_OR_TURN_OFF}"
    return Finding(False, "Nomad's services", detail, fix)


async def _service_write(client: ConsulClient, name: str) -> Finding:
    subject = f"Consul service {name}"
    try:
        allowed = await client.allows("service", name, "write")
    except ConsulError as error:
        if _acls_are_off(error):
            return Finding(True, subject, "may be written: ACLs are off")
        return Finding(
            True, subject, f"cannot tell whether the token may write it, short of trying ({error})"
        )
    if allowed:
        return Finding(True, subject, "the token may write it")
    fix = f'Add to the token\'s policy: service "{name}" {{ policy = "write" }}'
    return Finding(False, subject, "the token may not write it, so the agent cannot withdraw it", fix)


async def _node_read(client: ConsulClient, found: list[Registration]) -> Finding:
    subject = "Consul catalog"
    node = next((registration.node for registration in found if registration.node), None)
    if not await (client.shows_node(node) if node else client.shows_any_node()):
        detail = "the token cannot read this node, so no withdrawal will be confirmed"
        return Finding(False, subject, detail, _GRANT_NODES)
    if node or await _reads_every_node(client):
        return Finding(True, subject, "this node can be read, so a withdrawal can be confirmed")
    return Finding(True, subject, "cannot tell whether this node is among those that the token may read")


async def _reads_every_node(client: ConsulClient) -> bool:
    try:
        return await client.allows("node", "", "read")
    except ConsulError as error:
        return _acls_are_off(error)


def _acls_are_off(error: ConsulError) -> bool:
    return error.status == 401 and "acl support disabled" in str(error).lower()
