import random

import pytest
from websockets.frames import Opcode

from tests.protocols.wire import SEEDS, Wire, assert_splits_agree, with_drain
from tests.support.messages import UPGRADE, UPGRADED, ws, ws_close


@pytest.fixture
def wire(wire):
    wire.client(UPGRADE)
    wire.app(UPGRADED)
    wire.leave()
    return wire


def test_the_close_waits_for_a_lull(wire):
    wire.app(ws(b"a"))
    assert wire.end() + wire.wait(0.049) == b""
    assert wire.wait(0.001) == ws_close()


def test_without_a_lull_the_close_comes_after_a_second_between_two_messages(wire):
    wire.end()
    for _ in range(40):
        wire.app(ws(b"b")[2:] * bool(wire.now) + ws(b"a") + ws(b"b")[:2])
        wire.wait(0.03125)
    assert wire.to_client == UPGRADED + (ws(b"a") + ws(b"b")) * 32 + ws_close()


def test_the_close_never_comes_between_fragments(wire):
    wire.app(ws(b"a", fin=False))
    assert wire.end() + wire.wait(5) + wire.app(ws(opcode=Opcode.PING)) == ws(opcode=Opcode.PING)
    last = ws(b"b" * 70000, Opcode.CONT)
    assert wire.app(last + ws(b"late") + ws(opcode=Opcode.PING)) == last + ws_close()
    assert wire.out.undelivered == 1


def test_the_clients_last_messages_and_close_reach_the_app(wire):
    wire.end()
    wire.wait(1)
    assert wire.out.awaits_reply
    last_words = ws(b"bye", mask=True) + ws_close(mask=True)
    assert wire.client(last_words) == last_words
    assert not wire.out.finished and not wire.out.awaits_reply
    assert wire.app(ws_close()) == b""
    assert wire.out.finished and not wire.out.forced


def test_for_a_client_that_never_answers_the_app_still_gets_a_close(wire):
    wire.end()
    wire.wait(2.04)
    assert not wire.out.finished
    wire.wait(0.02)
    assert wire.to_app == UPGRADE + b"\x88\x82\0\0\0\0\x03\xe9"
    assert wire.out.finished and wire.out.forced


def test_a_handshake_that_the_app_began_is_left_alone(wire):
    wire.app(ws_close(4000))
    assert wire.end() + wire.wait(1) == b""
    wire.client(ws_close(4000, mask=True))
    assert wire.out.finished and not wire.out.forced


def test_frames_sent_along_with_the_upgrade_are_tracked():
    wire = Wire()
    wire.client(UPGRADE + ws(b"early", mask=True)[:3])
    wire.app(UPGRADED + ws(b"hello", fin=False))
    assert not wire.tracker.client.between_frames
    assert not wire.tracker.app.between_messages


@pytest.mark.parametrize("seed", SEEDS)
def test_any_split_gives_the_same_boundaries_and_output(seed):
    chance = random.Random(seed)

    def message(mask):
        parts = [chance.randbytes(chance.choice([0, 1, 125, 126, 300])) for _ in range(chance.randint(1, 3))]
        return b"".join(
            ws(opcode=Opcode.PING, mask=mask) * chance.randrange(2)
            + ws(part, Opcode.CONT if number else Opcode.BINARY, fin=number == len(parts) - 1, mask=mask)
            for number, part in enumerate(parts)
        )

    replies = [message(False) for _ in range(6)]
    steps = [("client", UPGRADE), ("app", UPGRADED)]
    steps += [step for reply in replies for step in (("client", message(True)), ("app", reply))]
    tracker = assert_splits_agree(steps, seed).tracker
    assert (tracker.client.messages, tracker.app.messages, tracker.app.between_messages) == (6, 6, True)

    wire = assert_splits_agree(steps[:2] + with_drain(steps[2:], chance), seed)
    assert wire.to_client == UPGRADED + b"".join(replies[: 6 - wire.out.undelivered]) + ws_close()


QUESTION, ANSWER = ws(b"question", mask=True), ws(b"answer")


@pytest.fixture
def patient(wire):
    wire.agree(ws_reply_wait=5)
    return wire


def test_the_close_waits_for_a_slow_answer_and_the_rest_of_it(patient):
    patient.client(QUESTION)
    assert patient.end() + patient.wait(3) == b""
    assert patient.app(ANSWER) + patient.wait(0.01) + patient.app(ws(b"done")) == ANSWER + ws(b"done")
    assert patient.wait(0.051) == ws_close()
    assert not patient.out.doubt


def test_a_question_from_before_the_drain_is_waited_for_from_when_it_was_asked():
    wire = Wire()
    wire.agree(ws_reply_wait=5)
    wire.client(UPGRADE)
    wire.app(UPGRADED)
    wire.client(QUESTION)
    wire.wait(3)
    assert wire.end() + wire.wait(1.99) == b""
    assert wire.wait(0.02) == ws_close()
    assert wire.out.doubt


def test_a_ping_is_no_question(patient):
    patient.client(ws(b"ping", Opcode.PING, mask=True) + ws(b"pong", Opcode.PONG, mask=True))
    assert patient.end() + patient.wait(0.05) == ws_close()


def test_a_ping_is_no_answer(patient):
    patient.client(QUESTION)
    patient.end()
    patient.wait(2)
    assert patient.app(ws(b"ping", Opcode.PING)) + patient.wait(2) == ws(b"ping", Opcode.PING)


def test_a_question_that_is_still_being_sent_is_waited_for(patient):
    patient.client(ws(b"long" * 100, mask=True)[:50])
    patient.wait(60)
    patient.client(b"more")
    assert patient.end() + patient.wait(4) == b""


@pytest.mark.parametrize(("deadline", "closed_at"), [(60, 5), (4, 2.5)])
def test_a_client_that_never_stops_asking_is_closed_in_time(deadline, closed_at, patient):
    patient.agree(deadline=deadline)
    patient.client(QUESTION)
    patient.end()
    while not patient.wait(0.25):
        patient.client(QUESTION)
    assert patient.now == closed_at


@pytest.mark.parametrize(("round_trip", "closed_by"), [(1 / 64, 1), (1 / 8, 1.25)])
def test_calls_back_to_back_are_closed_right_after_an_answer(round_trip, closed_by, patient):
    sent = patient.end()
    while not sent.endswith(ws_close()):
        patient.client(QUESTION)
        sent = patient.wait(round_trip) + patient.app(ANSWER)
    assert sent == ANSWER + ws_close()
    assert patient.now <= closed_by


def test_the_wait_for_the_clients_close_runs_from_when_it_has_ours(wire):
    wire.end()
    wire.out.delivered_at = 7
    wire.wait(8.9)
    last_words = QUESTION + ws_close(mask=True)
    assert wire.client(last_words) == last_words
    wire.app(ws_close())
    assert wire.out.finished and not wire.out.forced


def test_an_app_that_ignores_the_clients_close_gains_no_time_by_sending(wire):
    wire.client(ws_close(mask=True))
    wire.end()
    wire.out.delivered_at = 60
    wire.wait(2)
    assert wire.out.finished


@pytest.mark.parametrize(("waited", "watched"), [(0.01, True), (0.1, False)])
def test_after_a_resume_it_is_watched_again_unless_the_close_was_sent(waited, watched, wire):
    wire.end()
    wire.wait(waited)
    wire.resume()
    assert (wire.editor is None) == watched


def test_the_inside_of_a_frame_may_pass_unseen(patient):
    tracker = patient.tracker
    patient.client(QUESTION)  # The first message is read, to see whether it is in a known dialect.
    patient.client(ws(b"x" * 1000, mask=True)[:108])
    patient.app(ANSWER)
    assert (tracker.skippable(True), tracker.skippable(False)) == (900, 0)
    tracker.skip(True, 900)
    assert tracker.client.between_messages and tracker.client_spoke_last
