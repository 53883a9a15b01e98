"""The real lifecycle, in a world whose clock moves only when a test moves it."""

import heapq
import itertools
import math
from collections import deque
from types import SimpleNamespace

from agent.base.pace import Pace, Turn
from agent.lifecycle.interfaces import Admission, Closing, Description, Losses, Withdrawal
from agent.lifecycle.machine import Lifecycle
from tests.support.settings import make_settings

DEFAULTS = {"timeout": 20, "min_delay": 5, "quiet": 1, "spread": 5, "min_healthy_time": 0}
PACES = {"http1": Pace.NEVER, "websocket": Pace.SOCKET, "events": Pace.STREAM, "tcp": Pace.OPAQUE}


class FakeClock:
    def __init__(self):
        self.now = 0.0
        self._timers = []
        self._order = itertools.count()

    def time(self):
        return self.now

    def call_later(self, delay, callback):
        entry = [self.now + delay, next(self._order), callback]
        heapq.heappush(self._timers, entry)
        return SimpleNamespace(cancel=lambda: entry.__setitem__(2, None))

    def move_to(self, time):
        while self._timers and self._timers[0][0] <= time + 1e-9:
            self.now, _, callback = heapq.heappop(self._timers)
            if callback:
                callback()
        self.now = max(self.now, time)


class FakeConnection:
    port = "main"
    path = "/slow"

    def __init__(self, world, protocol, obeys):
        self.protocol, self.pace = protocol, PACES[protocol]
        self.told_at = self.ended_at = self.last_call_at = None
        self.has_evidence = protocol != "events" or world.settings.stream_grace_time is not None
        self.only_app_can_end = protocol == "tcp"
        self.has_open_call = self.owes_reply = False
        self.turn, self.is_handed_over = Turn.TAKEN, False
        self.opened_at = world.clock.now
        self._world, self._obeys = world, obeys

    def describe(self):
        age = self._world.clock.now - self.opened_at
        return Description("10.0.0.1:5", self.protocol, "GET", self.path, age, "it is unanswered")

    def leave(self):
        self.told_at = self._world.clock.now
        self._world.told_in.add(self._world.lifecycle.phase)
        if self.pace is Pace.NEVER:
            self._obey()

    def is_left_to_app(self, last_chance):
        return self.only_app_can_end and self.ended_at is None and (last_chance or not self.has_open_call)

    def end(self):
        self.turn = Turn.PUT_OFF if self.pace is Pace.SOCKET and not self.has_evidence else Turn.TAKEN
        if self.has_evidence:
            self.ended_at, self.owes_reply = self._world.clock.now, True
            self._obey()

    def find_evidence(self):
        self.has_evidence, self.turn = True, Turn.WANTED
        self._world.lifecycle.pace_changed(self)

    def hand_over(self):
        self.is_handed_over = True

    def last_call(self):
        self.turn = Turn.TAKEN
        self.last_call_at = self._world.clock.now
        if self.ended_at is None:
            self.ended_at = self.last_call_at
            self._obey()

    def close(self, forced=False, doubt=None):
        world = self._world
        if self in world.open_connections:
            world.open_connections.remove(self)
            world.lifecycle.connection_closed(self, Closing(forced, 0, world.clock.now, doubt))

    def _obey(self):
        self._world.ended.append(self)
        if self._obeys:
            self._world.clock.call_later(0, self.close)


class World:
    """Stands in for the relay, for Consul and for the runtime."""

    protocols = tuple(PACES)

    def __init__(self, **settings):
        self.clock = FakeClock()
        self.open_connections = []
        self.ended = deque()  # the connections that have had their goodbye, in that order
        self.listening = True
        self.withdrawal = Withdrawal.NONE
        self.marked_ready = self.withdrawn = self.has_relayed = False
        self.told_in, self.reports, self.exits = set(), [], []
        self.entered_at = {}
        self.cut = self.refused = 0
        self.admission = Admission.DIRECT
        self.waiting, self.in_the_kernel = [], []  # the protocols of clients that are not yet open
        self.hook_waits = False
        self.counts_bypassed = True
        self.handovers = []  # when each was, and what was open then
        self._on_withdrawal_change = None
        self.settings = make_settings(**DEFAULTS | settings)
        self.lifecycle = Lifecycle(self.clock, self.settings, self, self, self)

    @classmethod
    def serving(cls, **options):
        world = cls(**options)
        world.check_app()
        return world

    def check_app(self, healthy=True, gone=False):
        self.lifecycle.app_checked(None if healthy else "it is down", gone)

    def connect(self, protocol="http1", obeys=True):
        if self.admission is Admission.HOLD:
            self.waiting.append(protocol)
            return None
        connection = FakeConnection(self, protocol, obeys)
        self.open_connections.append(connection)
        self.has_relayed = True
        self.lifecycle.client_arrived()
        self.lifecycle.connection_opened(connection)
        return connection

    def consul_says(self, withdrawal):
        self.withdrawal = withdrawal
        if self.withdrawn:
            self._on_withdrawal_change()

    def phase_at(self, time):
        self.clock.move_to(time)
        return self.lifecycle.phase

    @property
    def offered(self):
        return self.marked_ready and not self.withdrawn

    # The relay.

    @property
    def held(self):
        return len(self.waiting)

    def set_admission(self, admission):
        self.admission = admission
        if admission is not Admission.HOLD:
            waiting, self.waiting = self.waiting, []
            if self.lifecycle.app.gone:
                self.refused += len(waiting)
            else:
                self.in_the_kernel += waiting
                self.clock.call_later(0, self.catch_up)

    def losses(self):
        return Losses()

    def catch_up(self):
        while self.in_the_kernel and not self.exits:
            self.connect(self.in_the_kernel.pop())

    def drain_until(self, deadline):
        self.deadline = deadline

    def shed_until(self, last_close_at):
        self.last_close_at = last_close_at

    def stop_draining(self):
        self.deadline = math.inf

    def set_listening(self, allowed):
        self.listening = allowed

    def cut_all(self):
        self.cut += len(self.open_connections)
        for connection in list(self.open_connections):
            connection.close(forced=True)

    # Consul.

    def set_ready(self, ready):
        self.marked_ready = ready

    def withdraw(self, on_change):
        self.withdrawn, self._on_withdrawal_change = True, on_change

    def resume(self):
        self.withdrawn = False

    # The runtime.

    def triggered(self):
        self.triggered_at = self.clock.now
        if self.counts_bypassed:
            self.lifecycle.note_bypassed(0)

    def can_stop_app(self):
        return self.hook_waits

    def hand_over(self):
        self.handovers.append((self.clock.now, {each.protocol for each in self.open_connections}))

    def reported(self, report):
        self.reports.append(report.as_dict())

    def state_changed(self):
        if self.lifecycle.phase != next(reversed(self.entered_at), None):
            self.entered_at.pop(self.lifecycle.phase, None)
            self.entered_at[self.lifecycle.phase] = self.clock.now

    def finished(self, failure):
        self.exits.append(failure)
