"""Installs the clients and servers, at pinned versions, in a cache outside the checkout."""

import fcntl
import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks import cli
from benchmarks.machine import BenchmarkError
from tests.support import programs

HERE = Path(__file__).parent
CACHE = programs.CACHE / "compat"
CONDA_FORGE = {
    "dotnet": "dotnet-sdk=8.0.408 dotnet-aspnetcore=8.0.15",
    "go": "go-nocgo=1.26.3",
    "javac": "openjdk=17.0.11",
    "node": "nodejs=20",
}


@functools.cache
def toolchain(name: str) -> Path:
    """Return the program on PATH, or else conda-forge's."""
    if on_path := shutil.which(name):
        return Path(on_path).resolve()
    return _from_conda_forge(name) / "bin" / name


def _from_conda_forge(name: str) -> Path:
    installer = shutil.which("micromamba")
    if not installer:
        raise BenchmarkError(f"{name} is missing: install micromamba, and it is fetched from conda-forge")
    packages = CONDA_FORGE[name]
    create = [installer, "create", "-y", "-q", "--override-channels", "-c", "conda-forge", *packages.split()]
    return _cached(f"conda-{name}", packages, lambda folder: _call(*create, "-p", folder / "env")) / "env"


@functools.cache
def python() -> list[object]:
    pins = HERE / "requirements.txt"

    def install(folder: Path) -> None:
        _call(sys.executable, "-m", "venv", "--without-pip", folder)
        _call(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "-r", pins)

    return [_cached("python", sys.version + pins.read_text(), install) / "bin/python"]


@functools.cache
def node() -> list[object]:
    program = toolchain("node")

    def install(folder: Path) -> None:
        for name in ("package.json", "package-lock.json"):
            shutil.copy(HERE / name, folder)
        path = f"{program.parent}{os.pathsep}{os.environ['PATH']}"
        _call("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", folder, PATH=path)

    folder = _cached("node", (HERE / "package-lock.json").read_text(), install)
    # These programs do so little work that V8's optimising compilers would only cost CPU.
    return ["env", f"NODE_PATH={folder}/node_modules", program, "--no-opt", "--liftoff-only"]


@functools.cache
def go(source: Path) -> list[object]:
    program = toolchain("go")

    def build(folder: Path) -> None:
        offline = {"GOTOOLCHAIN": "local", "CGO_ENABLED": "0", "GOCACHE": str(CACHE / "go-build")}
        _call(program, "build", "-o", folder / "client", source, **offline)

    return [_cached("go", f"{program}{source.read_text()}", build) / "client"]


@functools.cache
def java(source: Path) -> list[object]:
    javac = toolchain("javac")
    folder = _cached(
        "java", f"{javac}{source.read_text()}", lambda folder: _call(javac, "-d", folder, source)
    )
    return [
        javac.with_name("java"),
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-cp",
        folder,
        source.stem,
    ]


@functools.cache
def dotnet(source: Path) -> list[object]:
    """Call the compiler itself, because `dotnet build` would ask a package registry."""
    root = _from_conda_forge("dotnet") / "lib/dotnet"
    runtime = {
        "framework": {"name": "Microsoft.AspNetCore.App", "version": "8.0.0"},
        "configProperties": {"System.Globalization.Invariant": True},
    }

    def build(folder: Path) -> None:
        (compiler,) = root.glob("sdk/*/Roslyn/bincore/csc.dll")
        references = [f"-r:{file}" for file in root.glob("packs/Microsoft.*.App.Ref/*/ref/*/*.dll")]
        output = f"-out:{folder}/server.dll"
        _call(
            root / "dotnet", compiler, output, *references, source, DOTNET_SYSTEM_GLOBALIZATION_INVARIANT="1"
        )
        (folder / "server.runtimeconfig.json").write_text(json.dumps({"runtimeOptions": runtime}))

    return [root / "dotnet", _cached("dotnet", f"{root}{source.read_text()}", build) / "server.dll"]


def command(file: str) -> Sequence[object]:
    """Return the command for a file of `clients/` or `servers/`. The first call installs its language."""
    source = HERE / file
    match source.suffix:
        case ".cs":
            return dotnet(source)
        case ".go":
            return go(source)
        case ".java":
            return java(source)
        case ".js":
            return [*node(), source]
        case _:
            return [*python(), source]


def _cached(name: str, inputs: str, make: Callable[[Path], None]) -> Path:
    """Return a folder that `make` has filled, once for these inputs."""
    folder = CACHE / f"{name}-{hashlib.sha256(inputs.encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            cli.progress(f"Installing {folder}")
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / "complete").touch()
    return folder


def _call(*words: object, **variables: str) -> None:
    line = list(map(str, words))
    done = subprocess.run(line, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(f"{' '.join(line)} failed:\n{done.stdout}{done.stderr}")
