"""Network namespaces that a test makes and owns. They have no route to anything but each other."""

import contextlib
import ctypes
import os
import subprocess

from tests.support.programs import require, unavailable

POD = {4: "192.0.2.1", 6: "2001:db8::1"}
CLIENT = {4: "192.0.2.2", 6: "2001:db8::2"}
OTHER_CLIENT = {4: "192.0.2.3", 6: "2001:db8::3"}
_CLONE_NEWNET = 0x40000000
_OWN = "/proc/thread-self/ns/net"
_libc = ctypes.CDLL(None, use_errno=True)


class Network:
    """Sockets and processes that are made inside `entered()` stay in this network afterwards."""

    def __init__(self):
        require("ip")
        with _returning():
            if _libc.unshare(_CLONE_NEWNET) != 0:
                unavailable(f"cannot make a network namespace, which takes root: {_last_error()}")
            self._descriptor = os.open(_OWN, os.O_RDONLY)
        self.ip("link set lo up")

    def close(self):
        os.close(self._descriptor)

    @contextlib.contextmanager
    def entered(self):
        with _returning():
            _switch_to(self._descriptor)
            yield self

    def ip(self, *lines):
        return self._run([require("ip"), "-batch", "-"], lines)

    def nft(self, *lines):
        return self._run([require("nft"), "-f", "-"], lines)

    def rules(self):
        """Everything that `intercept` could change, as programs that we did not write show it."""
        listings = [
            self._run([require("ip"), version, *what.split()], ())
            for version in ("-4", "-6")
            for what in ("rule", "route show table all")
        ]
        return "".join([self.nft("list ruleset"), *listings])

    def link_to(self, outside):
        """Give this network the pod's addresses, and `outside` those of two clients."""
        self.ip(f"link add eth0 type veth peer name eth0 netns /proc/{os.getpid()}/fd/{outside._descriptor}")
        for network, hosts in ((self, [POD]), (outside, [CLIENT, OTHER_CLIENT])):
            network.ip(
                *(f"address add {host[4]}/24 dev eth0" for host in hosts),
                *(f"address add {host[6]}/64 dev eth0 nodad" for host in hosts),
                "link set eth0 up",
            )

    def _run(self, command, lines):
        with self.entered():
            done = subprocess.run(command, input="\n".join([*lines, ""]), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


@contextlib.contextmanager
def _returning():
    with open(_OWN, "rb") as home:
        try:
            yield
        finally:
            if not os.path.samestat(os.stat(_OWN), os.fstat(home.fileno())):
                _switch_to(home.fileno())


def _switch_to(descriptor):
    assert _libc.setns(descriptor, _CLONE_NEWNET) == 0, _last_error()


def _last_error():
    return os.strerror(ctypes.get_errno())
