"""Finds the real servers that tests run against: on PATH, or else from conda-forge."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "drain-agent-tools"
CONDA_FORGE = {
    "consul": "consul",
    "nomad": "nomad=1.11",
    "traefik": "traefik",
    "nginx": "nginx",
    "caddy": "caddy",
    "prometheus": "prometheus",
    "helm": "kubernetes-helm=4.2",
}
DEBIAN = {
    "busybox": "busybox",
    "chromium": "chromium",
    "dash": "dash",
    "h2load": "nghttp2-client",
    "haproxy": "haproxy",
    "ip": "iproute2",
    "nft": "nftables",
    "nghttp": "nghttp2-client",
    "nghttpd": "nghttp2-server",
    "prometheus-pushgateway": "prometheus-pushgateway",
    "promtool": "prometheus",
    "setpriv": "util-linux",
    "wrk": "wrk",
}


def find(name):
    """The program's path, or None."""
    on_path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    return on_path or (from_conda_forge(name) if name in CONDA_FORGE else None)


def how_to_get(name):
    if name in CONDA_FORGE:
        return f"{name} is missing: put it on PATH, or install micromamba and it is fetched from conda-forge"
    return f"{name} is missing: put it on PATH (on Debian: apt-get install {DEBIAN.get(name, name)})"


def require(name):
    """The program's path. Without it the test is skipped, or fails in CI."""
    return find(name) or unavailable(how_to_get(name))


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def from_conda_forge(name):
    prefix = CACHE / name
    search_path = f"{prefix}/bin{os.pathsep}{prefix}/sbin"
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test workers run side by side
        if installer and not shutil.which(name, path=search_path):
            channel = ["--override-channels", "-c", "conda-forge"]
            subprocess.run(
                [installer, "create", "-y", "-q", "-p", prefix, *channel, CONDA_FORGE[name]], check=False
            )
    return shutil.which(name, path=search_path)
