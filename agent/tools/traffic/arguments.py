"""The command line of `drain-agent traffic`. No error quotes a URL or a header, which may hold secrets."""

import argparse
import math
import re
import resource
import ssl
from pathlib import Path
from typing import NoReturn

from agent.base.printable import printable
from agent.config.values import positive_duration
from agent.tools.traffic import outputs
from agent.tools.traffic.load import client_class
from agent.tools.traffic.target import Options, Target

DESCRIPTION = """\
Keep traffic on a service while you redeploy it, and learn what failed and why.
Nothing is ever retried. Exit status: 0 if nothing failed, 1 otherwise, 2 for bad usage.

  http://  https://   keep-alive requests; an event stream is known by its content type
  sse://   sses://    event streams, asked for as a browser's EventSource does
  ws://    wss://     WebSockets
  grpc://  grpcs://   gRPC health calls; the path, if any, names the service
"""
TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
MOST_CONNECTIONS = 50_000
SPARE_FILES = 64
DEFAULT = Options()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = re.sub(r"(ignored explicit argument) .*", r"\1", message, flags=re.DOTALL)
        self.exit(2, f"{self.prog}: {printable(message)}\nSee {self.prog} --help.\n")


def parse(argv: list[str]) -> tuple[argparse.Namespace, list[Target]]:
    """Return the arguments and the targets, or exit with status 2 on wrong usage."""
    parser = _build_parser()
    arguments, unknown = parser.parse_known_intermixed_args(argv)
    # argparse takes an option with a space in it for a URL.
    unknown += [text for text in arguments.urls if text.startswith("-")]
    if unknown:
        name = re.match(r"--[a-z-]*|-\w?|", unknown[0])
        parser.error(f"unknown option {name[0] if name else ''}")
    outputs.check(parser, arguments)
    options = Options(
        connections=arguments.connections,
        rate=arguments.rate,
        timeout=arguments.timeout,
        method=arguments.method or ("GET" if arguments.body is None else "POST"),
        body=arguments.body,
        headers=tuple(arguments.header),
        message=arguments.message,
        expected=frozenset(arguments.expect),
        authorities=arguments.cacert,
        insecure=arguments.insecure,
    )
    targets = []
    for number, text in enumerate(arguments.urls, 1):
        try:
            targets.append(Target(text, options))
            if targets[-1].kind == "grpc":
                _check_grpc(targets[-1])
        except ValueError as error:
            parser.error(f"URL {number}: {error}")
    if not _allow_files(options.connections * len(targets) + SPARE_FILES):
        parser.error("--connections needs more open files than `ulimit -Hn` allows")
    return arguments, targets


def _build_parser() -> _Parser:
    parser = _Parser(
        prog="drain-agent traffic",
        usage="%(prog)s URL [URL ...] [options]",
        description=DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("urls", nargs="+", metavar="URL", help="where to send traffic")

    add = parser.add_argument_group("load, for each URL").add_argument
    add("--duration", metavar="D", type=_duration, help="such as 90s or 2m (default: until Ctrl-C)")
    add(
        *("-c", "--connections"),
        metavar="N",
        type=_connections,
        default=DEFAULT.connections,
        help="connections to keep open (default: %(default)s)",
    )
    add(
        "--rate",
        metavar="N",
        type=_rate,
        default=DEFAULT.rate,
        help="most requests or messages a second, over all connections (default: %(default)s)",
    )
    add(
        "--timeout",
        metavar="D",
        type=_duration,
        default=DEFAULT.timeout,
        help="longest wait for an answer (default: %(default)ss)",
    )

    add = parser.add_argument_group("what to send and expect").add_argument
    add("-X", "--method", type=_method, help="default: GET, or POST with a body")
    add("-d", "--body", metavar="TEXT", type=_body, help="the request's body, or @FILE")
    add(
        *("-H", "--header"),
        metavar="'NAME: VALUE'",
        type=_headers,
        action="extend",
        default=[],
        help="sent to every URL; repeat it, or give @FILE with one on each line",
    )
    add("--message", metavar="TEXT", type=_message, help="sent on each WebSocket (default: only pings)")
    add(
        "--expect",
        metavar="CODES",
        type=_codes,
        action="extend",
        default=[],
        help="further HTTP statuses or WebSocket close codes that are no failure, such as 302,404",
    )

    add = parser.add_argument_group("TLS").add_mutually_exclusive_group().add_argument
    add("--cacert", metavar="FILE", type=_authorities, help="trust only the authorities in this PEM file")
    add("-k", "--insecure", action="store_true", help="accept any certificate (not for grpcs://)")

    outputs.add_arguments(parser.add_argument_group("results"))
    return parser


def _check_grpc(target: Target) -> None:
    try:
        client_class(target)
    except ImportError:
        raise ValueError(
            "gRPC needs the optional extra `grpc`: pip install grpcio grpcio-health-checking"
        ) from None
    if target.secure and target.options.insecure:
        raise ValueError("gRPC always verifies the certificate: use --cacert instead of --insecure")
    if not all(re.fullmatch(r"[\w.-]+", name) and re.fullmatch("[ -~]*", v) for name, v in target.headers):
        raise ValueError("a gRPC header needs a name of letters, digits and _.- and a value in plain ASCII")


def _allow_files(count: int) -> bool:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        if soft != resource.RLIM_INFINITY and soft < count:
            resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))
    except (ValueError, OSError):
        return False
    return True


def _duration(text: str) -> float:
    try:
        return positive_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _connections(text: str) -> int:
    if re.fullmatch("[0-9]{1,9}", text) and 0 < int(text) <= MOST_CONNECTIONS:
        return int(text)
    raise argparse.ArgumentTypeError(f"it must be a whole number from 1 to {MOST_CONNECTIONS}")


def _rate(text: str) -> float:
    if re.fullmatch(r"[0-9]*\.?[0-9]+", text) and 0 < float(text) < math.inf:
        return float(text)
    raise argparse.ArgumentTypeError("it must be a number above zero")


def _method(text: str) -> str:
    if re.fullmatch(TOKEN, text) and text.upper() != "CONNECT":
        return text.upper()
    raise argparse.ArgumentTypeError("it must be one word, such as POST, and not CONNECT")


def _body(text: str) -> bytes:
    return _read(text[1:]) if text.startswith("@") else text.encode(errors="surrogateescape")


def _message(text: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise argparse.ArgumentTypeError("it must be UTF-8 text")
    return text


def _headers(text: str) -> list[tuple[str, str]]:
    lines = [text]
    if text.startswith("@"):
        lines = [
            line.decode(errors="surrogateescape") for line in _read(text[1:]).splitlines() if line.strip()
        ]
    headers = []
    for line in lines:
        name, colon, value = line.partition(":")
        if not (colon and re.fullmatch(TOKEN, name) and value.replace("\t", "").isprintable()):
            raise argparse.ArgumentTypeError("it must be 'Name: value', in quotes and on one line")
        if name.lower() in ("content-length", "transfer-encoding"):
            raise argparse.ArgumentTypeError(f"{name} is worked out from the body: leave it out")
        if name.lower() == "accept-encoding" and re.search(r"\b(br|zstd)\b", value.lower()):
            raise argparse.ArgumentTypeError(f"{name} may offer only gzip and deflate, as it does by default")
        headers.append((name, value.strip()))
    return headers


def _codes(text: str) -> list[int]:
    codes = [code.strip() for code in text.split(",")]
    if all(re.fullmatch("[2-5][0-9]{2}|[1-4][0-9]{3}", code) for code in codes):
        return [int(code) for code in codes]
    raise argparse.ArgumentTypeError("it must list HTTP statuses or WebSocket close codes, such as 302,404")


def _authorities(path: str) -> str:
    pem = _read(path).decode("ascii", errors="ignore")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise argparse.ArgumentTypeError(f"{path} holds no PEM certificate") from None
    return pem


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error.strerror}") from None
