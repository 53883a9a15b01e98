"""What a row of the table is made of."""

import enum
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field


class Way(enum.Enum):
    DELAY = "A shutdown delay"
    DEFAULTS = "The agent on defaults"
    ADVISED = "The agent as advised"


class Front(enum.Enum):
    BALANCER = "TCP balancer"
    PACKETS = "Packet router"
    SLOW_LINK = "Slow link"
    SLOW_BALANCER = "Slow link, TCP balancer"
    ENVOY_TCP = "Envoys, TCP mode"
    ENVOY_HTTP = "Envoys, HTTP mode"


class Tls(enum.Enum):
    """Who ends the client's TLS, unless the row's advice gives that to the agent."""

    NONE = enum.auto()
    BALANCER = enum.auto()
    APP = enum.auto()


@dataclass(frozen=True)
class Client:
    title: str
    file: str
    variant: str = ""
    http2: bool = False
    needs: str | None = None


@dataclass(frozen=True)
class Server:
    title: str
    file: str
    variant: str = ""
    graceful_signal: signal.Signals = signal.SIGTERM
    sudden_signal: signal.Signals = signal.SIGHUP
    needs: str | None = None


@dataclass(frozen=True)
class Load:
    """The package's docstring explains these. `lead` is the seconds from the first answers to the stop."""

    title: str
    workers: int = 5
    work_ms: int = 0
    pause_ms: int = 700
    long_ms: int = 0
    long_bytes: int = 0
    shared: bool = False
    eager: bool = False
    lead: float = 1


@dataclass(frozen=True)
class Row:
    name: str
    client: Client
    load: Load
    server: Server
    graceful: bool = False
    front: Front = Front.BALANCER
    tls: Tls = Tls.NONE
    # The manual's settings, without `DRAIN_`. With none, the run on defaults is the advised run too.
    advice: Mapping[str, str] = field(default_factory=dict)
    agent_ends_tls: bool = False
    # Why work can fail here with no sign of it at the agent.
    unseen: str = ""
    # How many calls the app's own graceful stop can lose to a race, though in most runs it loses none.
    by_chance: int = 0

    @property
    def ways(self) -> list[Way]:
        return list(Way) if self.advice or self.agent_ends_tls else [Way.DELAY, Way.DEFAULTS]

    def is_opaque(self, way: Way) -> bool:
        """Whether the agent only relays TLS, and so sees no request."""
        return self.tls is Tls.APP and not (self.agent_ends_tls and way is Way.ADVISED)

    @property
    def stop_signal(self) -> signal.Signals:
        return self.server.graceful_signal if self.graceful else self.server.sudden_signal

    @property
    def needs_envoy(self) -> bool:
        return self.front in (Front.ENVOY_TCP, Front.ENVOY_HTTP)
