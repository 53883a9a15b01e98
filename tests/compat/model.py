"""What a row of the table is made of."""

import enum
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field

from agent.inject.plan import Platform, usual_settings

# What `inject` sets, without `DRAIN_`. On Nomad it sets a part of this, with a longer DRAIN_HOLD.
INJECTED = {name.removeprefix("DRAIN_"): value for name, value in usual_settings(Platform.KUBERNETES).items()}


class Way(enum.Enum):
    """How the old instance is stopped. The delay is the control."""

    DELAY = "A shutdown delay"
    DEFAULTS = "The agent on defaults"
    INJECTED = "With `inject`'s settings"
    ADVISED = "With the row's setting"


class Control(enum.Enum):
    """What a row expects of the shutdown delay."""

    # The row proves something only if the delay loses, so a delay that loses nothing fails it.
    MUST_LOSE = enum.auto()
    # A delay is enough for this client. The row checks that the agent does no harm.
    IS_ENOUGH = enum.auto()
    # The row measures how soon the agent is done, which a delay has no part in.
    NOT_RUN = enum.auto()


class Front(enum.Enum):
    BALANCER = "TCP balancer"
    PACKETS = "Packet router"
    SLOW_LINK = "Slow link"
    SLOW_BALANCER = "Slow link, TCP balancer"
    ENVOY_TCP = "Envoys, TCP mode"
    ENVOY_HTTP = "Envoys, HTTP mode"


class Tls(enum.Enum):
    """Who terminates the client's TLS when there is no agent."""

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
    stagger_ms: int = 0
    shared: bool = False
    eager: bool = False
    lead: float = 1


@dataclass(frozen=True)
class KnownLoss:
    """The most that the agent may lose in a row, and why. The delay must fail at least as many calls."""

    reason: str
    failed: int = 0
    stranded: int = 0
    # Whether the agent can see this loss. If so, its report must admit it.
    is_visible: bool = False


@dataclass(frozen=True)
class Row:
    name: str
    client: Client
    load: Load
    server: Server
    graceful: bool = False
    front: Front = Front.BALANCER
    tls: Tls = Tls.NONE
    control: Control = Control.MUST_LOSE
    # The agent is given a certificate. This is wiring, like its ports, so every run with the agent has it.
    agent_terminates_tls: bool = False
    # Whether `inject`'s settings could change the result, which takes one more run to check.
    also_injected: bool = False
    # A setting that the manual gives for this client, without `DRAIN_`. With it nothing may be lost.
    advice: Mapping[str, str] = field(default_factory=dict)
    known_loss: KnownLoss | None = None
    # The most seconds that the drain may take.
    gone_within: float | None = None

    @property
    def ways(self) -> list[Way]:
        is_run = {
            Way.DELAY: self.control is not Control.NOT_RUN,
            Way.DEFAULTS: True,
            Way.INJECTED: self.also_injected,
            Way.ADVISED: bool(self.advice),
        }
        return [way for way in Way if is_run[way]]

    def settings(self, way: Way) -> Mapping[str, str]:
        return {Way.INJECTED: INJECTED, Way.ADVISED: self.advice}.get(way, {})

    @property
    def stop_signal(self) -> signal.Signals:
        return self.server.graceful_signal if self.graceful else self.server.sudden_signal

    @property
    def needs_envoy(self) -> bool:
        return self.front in (Front.ENVOY_TCP, Front.ENVOY_HTTP)
