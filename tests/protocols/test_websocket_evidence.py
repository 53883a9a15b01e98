"""Under DRAIN_WS_REPLY_WAIT=auto, a WebSocket is closed early only on evidence."""

import pytest

from agent.base.pace import Turn
from tests.protocols.chat import Chat
from tests.support.dialects import SCRIPTS, UNKNOWN
from tests.support.messages import ws_close

each_dialect = pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
compressed_or_not = pytest.mark.parametrize("compressed", [False, True], ids=["plain", "compressed"])


def exchange(chat, times, *, takes, pause):
    """Make calls one after another. Return how many were answered before the Close."""
    for number in range(times):
        if chat.is_closed:
            return number
        chat.call(number)
        chat.wire.wait(takes)
        assert chat.answer(number), "the Close came while a call was open"
        chat.wire.wait(pause)
    return times


@each_dialect
@compressed_or_not
def test_an_idle_client_with_heartbeats_leaves_at_once(script, compressed, wire):
    chat = Chat(script, wire, compressed=compressed)
    for _ in range(20):
        wire.wait(1)
        chat.app(script.heartbeat[1])
        chat.client(script.heartbeat[0])
    chat.drain()
    wire.wait(0.06)
    assert chat.verdict == "clean"


@each_dialect
@compressed_or_not
def test_a_slow_call_beside_a_subscription_is_answered(script, compressed, wire):
    chat = Chat(script, wire, compressed=compressed)
    wire.wait(5)
    chat.call(1)
    chat.drain()
    chat.feed_for(12)
    wire.last_call()
    chat.feed_for(5)
    assert chat.verdict == "open"
    assert chat.answer(1)
    wire.wait(0.06)
    assert chat.verdict == "clean"


@each_dialect
def test_a_call_that_is_open_at_the_last_moment_is_counted(script):
    chat = Chat(script)
    chat.call(1)
    chat.drain()
    chat.wire.wait(13)
    chat.wire.last_call()
    chat.wire.wait(5.49)
    assert chat.verdict == "open"
    chat.wire.wait(0.02)
    assert chat.verdict == ("unsure" if script is SCRIPTS["phoenix"] else "forced")
    assert ("call is open" in (chat.wire.out.why_forced or "")) == (chat.verdict == "forced")


@pytest.mark.parametrize(("ends", "verdict"), [(True, "clean"), (False, "unsure")])
def test_a_signalr_stream_is_waited_for_however_old_it_is(ends, verdict):
    chat = Chat(SCRIPTS["signalr"])
    chat.client('{"type":4,"invocationId":"1","target":"count","arguments":[]}\x1e')
    chat.feed_for(60)
    chat.drain()
    chat.feed_for(6)
    assert chat.verdict == "open"
    if ends:
        chat.answer(1)
    chat.wire.last_call()
    chat.feed_for(1 if ends else 13)
    assert chat.verdict == verdict


def test_a_phoenix_push_with_no_reply_stops_counting_after_the_timeout():
    chat = Chat(SCRIPTS["phoenix"])
    chat.call(1)
    chat.wire.wait(15)
    chat.drain()
    chat.wire.wait(4.9)
    assert chat.verdict == "open"
    chat.wire.wait(0.2)
    assert chat.verdict == "clean"


@pytest.mark.parametrize(
    "message", ['42["prompt"]', "2probe"], ids=["event with no id", "upgrade from polling"]
)
def test_socket_io_work_that_has_no_id_to_follow_gets_ten_seconds(message):
    chat = Chat(SCRIPTS["socket.io"])
    chat.client(message)
    chat.drain()
    chat.feed_for(9.75)
    assert chat.verdict == "open"
    chat.feed_for(0.5)
    assert chat.verdict == "clean"


@pytest.mark.parametrize("script", [SCRIPTS["trpc"], UNKNOWN], ids=["known", "unknown"])
def test_a_client_that_calls_back_to_back_may_finish(script):
    chat = Chat(script)
    exchange(chat, 3, takes=1.5, pause=0.001)
    chat.drain()
    assert exchange(chat, 8, takes=1.5, pause=0.001) == 8
    chat.wire.wait(0.3)
    assert chat.verdict == "clean"


def test_a_client_that_never_pauses_is_closed_behind_one_of_its_last_answers():
    chat = Chat(SCRIPTS["trpc"])
    chat.drain()
    exchange(chat, 8, takes=1.5, pause=0.001)
    chat.wire.last_call()
    assert exchange(chat, 9, takes=1.5, pause=0.001) == 3
    assert chat.verdict == "unsure"


def test_a_round_trip_is_not_taken_for_a_pause():
    chat = Chat(SCRIPTS["json-rpc"]._replace(opening=[]))
    chat.wire.wait(0.1)
    exchange(chat, 2, takes=0.5, pause=0.1)
    chat.drain()
    assert exchange(chat, 10, takes=0.5, pause=0.1) == 10


@pytest.mark.parametrize("pause", [0.03, 0.05, 0.1, 0.4, 2])
@pytest.mark.parametrize("phase", [0, 0.3, 0.6, 0.99])
def test_the_close_keeps_clear_of_the_next_call_of_a_regular_client(pause, phase):
    chat = Chat(SCRIPTS["socket.io"])
    exchange(chat, 3, takes=0.1, pause=pause)
    exchange(chat, 1, takes=0.1, pause=pause * phase)
    chat.drain()
    left = pause * (1 - phase)
    for _ in range(12):
        margin = min(left, pause / 2, 0.24)
        chat.wire.wait(left - margin)
        if chat.is_closed:
            break
        assert chat.wire.wait(margin) == b""
        exchange(chat, 1, takes=0.1, pause=0)
        left = pause
    assert chat.verdict == "clean"


def test_an_idle_client_takes_its_turn():
    chat = Chat(SCRIPTS["trpc"])
    chat.wire.gives_turns = False
    chat.wire.wait(1)
    chat.drain()
    assert chat.wire.out.turn is Turn.TAKEN
    assert chat.wire.wait(0.06) == ws_close()


@pytest.mark.parametrize("order", ["end", "last_call"])
def test_a_close_that_was_put_off_waits_for_another_order(order):
    chat = Chat(SCRIPTS["trpc"])
    chat.wire.gives_turns = False
    chat.call(1)
    chat.drain()
    assert chat.wire.out.turn is Turn.PUT_OFF
    chat.answer(1)
    chat.feed_for(3)
    assert (chat.wire.out.turn, chat.verdict) == (Turn.WANTED, "open")
    getattr(chat.wire, order)()
    assert (chat.wire.out.turn, chat.verdict) == (Turn.TAKEN, "clean")


def test_a_turn_that_comes_during_the_next_call_lasts_until_its_answer():
    chat = Chat(SCRIPTS["trpc"])
    chat.wire.gives_turns = False
    chat.call(1)
    chat.drain()
    chat.answer(1)
    chat.wire.wait(1)
    chat.call(2)
    chat.wire.end()
    chat.wire.wait(1)
    assert chat.answer(2)
    assert chat.wire.wait(0.06) == ws_close()


def test_a_resume_takes_back_the_wish_for_a_turn():
    chat = Chat(SCRIPTS["trpc"])
    chat.wire.gives_turns = False
    chat.call(1)
    chat.drain()
    chat.answer(1)
    chat.wire.wait(1)
    chat.wire.stay()
    assert (chat.wire.out.turn, chat.verdict) == (Turn.TAKEN, "open")


def test_a_call_that_crosses_the_close_is_unsure_but_a_heartbeat_is_not():
    chat = Chat(SCRIPTS["trpc"])
    chat.drain()
    chat.wire.wait(0.5)
    assert chat.client("PING") and chat.verdict == "clean"
    assert chat.call(1) and chat.verdict == "unsure"


def test_a_call_that_is_still_being_sent_is_waited_for():
    chat = Chat(SCRIPTS["trpc"])
    chat.wire.client(chat.framers["client"](chat.script.call(1, ""))[:20])
    chat.drain()
    chat.feed_for(10)
    assert chat.verdict == "open"


def test_the_close_comes_at_the_end_of_the_message_in_progress():
    chat = Chat(SCRIPTS["trpc"])
    news = chat.framers["app"](chat.script.news)
    chat.wire.app(news[:9])
    chat.drain()
    chat.wire.wait(2)
    assert chat.wire.app(news[9:] + news) == news[9:] + ws_close()
    assert chat.wire.out.undelivered == 1


@pytest.mark.parametrize("spoke", [False, True])
def test_an_unknown_client_that_has_long_been_silent_leaves_at_once(spoke):
    chat = Chat(UNKNOWN)
    if spoke:
        chat.client("subscribe")
    chat.feed_for(20 if spoke else 1)
    chat.drain()
    chat.feed_for(0.25)
    assert chat.verdict == "clean"


def test_the_only_message_on_an_unknown_socket_gets_its_answer():
    chat = Chat(UNKNOWN)
    chat.call(1)
    chat.drain()
    chat.wire.wait(7)
    assert chat.answer(1)
    chat.wire.wait(7)
    assert chat.verdict == "open"
    chat.wire.last_call()
    assert chat.verdict == "unsure"


def test_after_the_last_call_an_unknown_client_that_spoke_last_still_gets_its_answer():
    chat = Chat(UNKNOWN)
    chat.call(1)
    chat.drain()
    chat.wire.wait(13)
    chat.wire.last_call()
    chat.wire.wait(4)
    assert chat.answer(1)


@pytest.mark.parametrize(("greetings", "news", "verdict"), [(1, 0, "clean"), (2, 0, "open"), (0, 1, "open")])
def test_strict_turns_are_evidence_unless_the_app_ever_spoke_unasked(greetings, news, verdict):
    chat = Chat(UNKNOWN._replace(opening=[("app", "hello")] * greetings))
    exchange(chat, 1, takes=0.1, pause=1)
    chat.feed_for(news / 4)
    exchange(chat, 5, takes=0.1, pause=1)
    chat.call(9)
    chat.drain()
    chat.wire.wait(9)
    assert chat.answer(9)
    chat.wire.wait(1)
    assert chat.verdict == verdict


def test_a_quick_echo_that_never_pauses_is_closed_behind_an_answer_after_a_second():
    chat = Chat(UNKNOWN)
    exchange(chat, 5, takes=1 / 64, pause=0)
    chat.drain()
    assert exchange(chat, 100, takes=1 / 64, pause=0) == 64


@pytest.mark.parametrize(
    ("gap", "verdict"), [(1, "clean"), (0.01, "open")], ids=["telemetry", "a burst of calls"]
)
def test_many_unanswered_messages_are_evidence_only_if_they_are_spread_out(gap, verdict):
    chat = Chat(UNKNOWN)
    for number in range(12):
        chat.call(number)
        chat.wire.wait(gap)
    chat.drain()
    chat.wire.wait(1 if verdict == "clean" else 12)
    assert chat.verdict == verdict


@pytest.mark.parametrize("handover", [False, True])
def test_only_a_socket_with_no_evidence_is_left_to_the_app(handover):
    unknown, idle, working = Chat(UNKNOWN), Chat(SCRIPTS["trpc"]), Chat(SCRIPTS["trpc"])
    unknown.call(1)
    working.call(1)
    for chat in (unknown, idle, working):
        chat.wire.agree(ws_handover=handover)
        chat.drain()
    left = [chat.wire.editor.goodbye.is_left_to_app(0, False) for chat in (unknown, idle, working)]
    assert left == [handover, False, False]
    assert working.wire.editor.goodbye.is_left_to_app(0, True) == handover


def test_a_time_in_the_setting_takes_any_message_for_the_answer_as_before():
    chat = Chat(SCRIPTS["trpc"])
    chat.wire.agree(ws_reply_wait=5)
    chat.call(1)
    chat.drain()
    chat.feed_for(0.25)
    assert chat.verdict == "clean"
