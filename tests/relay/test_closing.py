"""The link, over every order of events. It has few states, so every run that can be told apart is walked."""

import copy
import math
from collections import Counter

import pytest

from agent.relay.closing import FINISHED, LINGER, Action, Event, Link, Outcome, State

ONLY_ONCE = (Action.CLOSE, Action.REFUSE, Action.SEND_CLIENT_FIN, Action.SEND_APP_FIN)


class Run:
    def __init__(self):
        self.link, self.events, self.done = Link(0), (), ()

    def after(self, event):
        run = copy.copy(self)
        run.link = copy.copy(self.link)
        run.actions = run.link.on(event, 0)
        run.events, run.done = (*self.events, event), self.done + run.actions
        return run

    @property
    def key(self):
        once = Counter(action for action in self.done if action in ONLY_ONCE)
        facts = (Event.CLIENT_ENDED in self.events, Action.ABANDON_APP in self.done)
        return self.link.state, self.link.outcome, *facts, frozenset((a, min(n, 2)) for a, n in once.items())


@pytest.fixture(scope="module")
def steps():
    """Each (run, event, run after it)."""
    found, seen, queue = [], set(), [Run()]
    for run in queue:
        for event in Event:
            found.append((run, event, after := run.after(event)))
            if after.key not in seen:
                seen.add(after.key)
                queue.append(after)
    return found


def test_every_state_and_every_action_is_reached(steps):
    assert {after.link.state for _, _, after in steps} == set(State)
    assert {action for _, _, after in steps for action in after.actions} == set(Action)


def test_nothing_is_closed_ended_or_refused_twice(steps):
    for _, _, run in steps:
        assert all(run.done.count(action) <= 1 for action in ONLY_ONCE), run.events


def test_closed_is_final_and_means_that_the_sockets_were_closed(steps):
    for before, _, run in steps:
        assert (run.link.state is State.CLOSED) == (Action.CLOSE in run.done), run.events
        if before.link.state is State.CLOSED:
            assert (run.link.state, run.actions) == (State.CLOSED, ())


def test_a_cut_or_the_clients_reset_closes_from_any_state(steps):
    ends = {run.link.state for _, event, run in steps if event in (Event.CUT, Event.CLIENT_RESET)}
    assert ends == {State.CLOSED}


def test_the_outcome_only_worsens_and_a_finished_link_stays_finished(steps):
    for before, _, run in steps:
        assert before.link.outcome in run.link.outcome, run.events
        assert before.link.state not in FINISHED or run.link.state in FINISHED, run.events


def test_an_aborted_response_never_gets_a_fin_and_a_refusal_is_forced(steps):
    for _, _, run in steps:
        assert not (Outcome.BY_RESET in run.link.outcome and Action.SEND_CLIENT_FIN in run.done), run.events
        assert Action.REFUSE not in run.done or Outcome.FORCED in run.link.outcome, run.events


def test_the_app_is_never_connected_for_a_client_that_gave_up_waiting_or_was_refused(steps):
    for before, _, run in steps:
        if Action.CONNECT in run.actions:
            assert Event.CLIENT_ENDED not in before.events and Action.ABANDON_APP not in before.done


def test_the_clients_fin_is_never_lost_whenever_it_comes(steps):
    waits_for_the_client = {
        State.WAITING,
        State.OPEN,
        State.HALF_OPEN_TO_APP,
        State.LINGERING,
        State.REFUSING,
    }
    for _, _, run in steps:
        assert not (Event.CLIENT_ENDED in run.events and run.link.state in waits_for_the_client), run.events


def test_only_a_link_that_carries_traffic_has_no_deadline_and_timeouts_end_the_others(steps):
    carrying = {State.OPEN, State.HALF_OPEN_TO_CLIENT, State.HALF_OPEN_TO_APP}
    for _, _, run in steps:
        assert (run.link.deadline == math.inf) == (run.link.state in {*carrying, State.CLOSED})
        if run.link.state not in carrying:
            for event in (*[Event.TIMEOUT] * 3, Event.FLUSHED):
                run = run.after(event)
            assert run.link.state is State.CLOSED, run.events


def test_an_ordinary_close_by_the_app():
    link = Link(0)
    assert link.on(Event.ADMITTED, 0) == (Action.CONNECT,)
    assert link.on(Event.CONNECTED, 0) == ()
    link.wait_until(3)
    assert link.deadline == math.inf
    assert (link.on(Event.FINISHED, 5), link.deadline) == ((Action.SEND_CLIENT_FIN,), 5 + LINGER)
    assert link.on(Event.CLIENT_ENDED, 5) == (Action.CHECK_FLUSHED,)
    assert (link.on(Event.FLUSHED, 5), link.outcome) == ((Action.CLOSE,), Outcome.GRACEFUL)
