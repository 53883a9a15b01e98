"""The nftables table that hands connections for the app's ports to the agent's listeners.

As `nft` would show it, each rule is:

    meta nfproto ipv4 meta mark != 7711 tcp dport 8080 fib daddr type local tproxy ip to :7710

With no listener there, `tproxy` does nothing, and the connection goes on to the app.
"""

import socket
import sys
from typing import Any

from pyroute2.netlink.nfnetlink.nftsocket import Cmp, Meta, Regs
from pyroute2.nftables.expressions import genex
from pyroute2.nftables.main import NFTables

from agent.base.steering import MARK
from agent.tools.intercept.plan import Diversion

TABLE, CHAIN = "drain_agent", "steer"
# This is just after destination NAT (-100). A mesh redirects clients to its proxy there, and must come first.
PRIORITY = -90

_BOTH_FAMILIES = 1  # nft calls this "inet".
_TRANSPORT_HEADER, _DESTINATION_PORT_OFFSET = 2, 2
_LOCAL_ADDRESS_TYPE = 2
# The kernel wants result 3 (the address's type) and flag 2 (of the destination). pyroute2 encodes the
# result as if it were a set of flags, so 3 has to be spelled as the first two.
_TYPE_OF_DESTINATION = {"result": ("NFT_FIB_RESULT_UNSPEC", "NFT_FIB_RESULT_OIF"), "flags": 2}
_FIRST, _SECOND = Regs.NFT_REG_1, Regs.NFT_REG_2

Expression = dict[str, Any]


def install(diversions: list[Diversion]) -> None:
    """Add the new rules before removing the old ones, so that no connection slips past in between."""
    with NFTables(nfgen_family=_BOTH_FAMILIES) as nft:
        old = _handles(nft)
        try:
            nft.table("add", name=TABLE)
            nft.chain("add", table=TABLE, name=CHAIN, hook="prerouting", priority=PRIORITY)
            for diversion in diversions:
                nft.rule("add", table=TABLE, chain=CHAIN, expressions=[_rule(diversion)])
        except Exception:
            if old:
                _delete_rules(nft, _handles(nft) - old)
            else:
                _delete_table(nft)
            raise
        _delete_rules(nft, old)


def remove() -> None:
    with NFTables(nfgen_family=_BOTH_FAMILIES) as nft:
        _delete_table(nft)


def _handles(nft: NFTables) -> set[int]:
    return {rule.get("handle") for rule in nft.get_rules() if rule.get("table") == TABLE}


def _delete_rules(nft: NFTables, handles: set[int]) -> None:
    for handle in handles:
        nft.rule("del", table=TABLE, chain=CHAIN, handle=handle)


def _delete_table(nft: NFTables) -> None:
    if any(table.get("name") == TABLE for table in nft.get_tables()):
        nft.table("del", name=TABLE)


def _rule(diversion: Diversion) -> list[Expression]:
    destination_port = {"base": _TRANSPORT_HEADER, "offset": _DESTINATION_PORT_OFFSET, "len": 2}
    return [
        *_match("meta", {"key": Meta.NFT_META_NFPROTO}, bytes([diversion.family])),
        *_match("meta", {"key": Meta.NFT_META_MARK}, MARK.to_bytes(4, sys.byteorder), Cmp.NFT_CMP_NEQ),
        *_match("meta", {"key": Meta.NFT_META_L4PROTO}, bytes([socket.IPPROTO_TCP])),
        *_match("payload", destination_port, diversion.app_port.to_bytes(2)),
        *_match("fib", _TYPE_OF_DESTINATION, _LOCAL_ADDRESS_TYPE.to_bytes(4, sys.byteorder)),
        *_hand_to_listener(diversion),
    ]


def _match(source: str, what: dict[str, Any], value: bytes, test: Cmp = Cmp.NFT_CMP_EQ) -> list[Expression]:
    """Return expressions that load a fact about the packet, and skip the rule unless it passes `test`."""
    return [
        genex(source, {"dreg": _FIRST, **what}),
        genex("cmp", {"sreg": _FIRST, "op": test, "data": _data(value)}),
    ]


def _hand_to_listener(diversion: Diversion) -> list[Expression]:
    loads = [genex("immediate", {"dreg": _FIRST, "data": _data(diversion.listen_port.to_bytes(2))})]
    target = {"family": int(diversion.family), "reg_port": _FIRST}
    if diversion.listen_host:
        address = socket.inet_pton(diversion.family, diversion.listen_host)
        loads.append(genex("immediate", {"dreg": _SECOND, "data": _data(address)}))
        target["reg_addr"] = _SECOND
    return [*loads, genex("tproxy", target)]


def _data(value: bytes) -> Expression:
    return {"attrs": [("NFTA_DATA_VALUE", value)]}
