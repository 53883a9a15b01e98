"""The command line, the order of the steps, and what is said when one fails."""

import argparse
import contextlib
import errno
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from pyroute2 import NetlinkError

from agent.base import capabilities
from agent.base.capabilities import Capability
from agent.base.errors import CommandError
from agent.config.settings import SettingsError, load_settings
from agent.tools.intercept import firewall, routing
from agent.tools.intercept.plan import Diversion, plan, usable_families

# The kernel shows this setting in the machine's first network namespace, and in no other.
HOST_ONLY_SETTING = Path("/proc/sys/net/core/netdev_max_backlog")
FIREWALL_FEATURES = "nftables with the modules nft_tproxy and nft_fib_inet (Linux 4.19 or newer)"
ROUTING_FEATURES = "policy routing (CONFIG_IP_MULTIPLE_TABLES and CONFIG_IPV6_MULTIPLE_TABLES)"
_UNSUPPORTED = (errno.ENOENT, errno.EOPNOTSUPP, errno.EPROTONOSUPPORT, errno.EAFNOSUPPORT, errno.EINVAL)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="drain-agent intercept",
        description="Redirect the app's ports to the agent, for DRAIN_TRANSPARENT. Run it in the app's "
        "network. `drain-agent inject --transparent` sets that up for you.",
    )
    parser.add_argument("--remove", action="store_true", help="remove the rules again")
    parser.add_argument("--env-file", metavar="F", help="read settings from F; the environment wins over it")
    options = parser.parse_args(argv)
    try:
        if options.remove:
            _remove()
            print("done: no port is steered any more")
        else:
            diversions = _read_plan(options.env_file)
            _install(diversions)
            print(*diversions, sep="\n")
    except SettingsError as error:
        print(*(f"drain-agent: {problem}" for problem in error.problems), sep="\n", file=sys.stderr)
        return 2
    except CommandError as error:
        print(f"drain-agent: {error}.", file=sys.stderr)
        return error.status
    return 0


def _read_plan(env_file: str | None) -> list[Diversion]:
    settings = load_settings(env_file, check_machine=False)
    if not settings.transparent:
        raise CommandError("the rules work only with DRAIN_TRANSPARENT=true. Set it here and on the agent", 2)
    return plan(settings.all_ports, usable_families())


def _install(diversions: list[Diversion]) -> None:
    if HOST_ONLY_SETTING.exists():
        raise CommandError(
            "this is the host's own network, where the rules would outlive the app and redirect whatever "
            "takes its port next. Give the app a network of its own (no hostNetwork on Kubernetes, "
            "bridge mode on Nomad), or use DRAIN_APP_SOURCE=local instead of DRAIN_TRANSPARENT",
            2,
        )
    _enable_capability()
    wanted = {(diversion.family, diversion.app_port) for diversion in diversions}
    with _explaining(ROUTING_FEATURES):
        routing.check_table_is_free()
        before = routing.installed()
        try:
            # A redirected connection hangs unless the route for its answers is already there.
            routing.set_ports(before | wanted)
            with _explaining(FIREWALL_FEATURES):
                firewall.install(diversions)
        except Exception:
            routing.set_ports(before)
            raise
        routing.set_ports(wanted)


def _remove() -> None:
    _enable_capability()
    with _explaining(FIREWALL_FEATURES):
        firewall.remove()
    with _explaining(ROUTING_FEATURES):
        routing.set_ports(set())


def _enable_capability() -> None:
    if not capabilities.enable(Capability.NET_ADMIN):
        raise CommandError(f"intercept needs the capability NET_ADMIN. {capabilities.HOW_TO_GET}")


@contextlib.contextmanager
def _explaining(features: str) -> Iterator[None]:
    try:
        yield
    except (NetlinkError, OSError) as error:
        number = error.code if isinstance(error, NetlinkError) else error.errno
        reason = os.strerror(number) if number else repr(error)
        if number in _UNSUPPORTED:
            advice = f". Transparent mode needs {features}"
        elif number == errno.EPERM:
            advice = ". NET_ADMIN must be held in the user namespace that owns this network"
        else:
            advice = ""
        raise CommandError(f"the kernel refused the rules: {reason}{advice}") from None
