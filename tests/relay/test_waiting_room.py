from agent.relay.waiting_room import FIRST_RATE, MAX_HELD, WaitingRoom
from tests.lifecycle.world import FakeClock


def full_room():
    clock, admitted = FakeClock(), []
    room = WaitingRoom(clock, admitted.append)
    for number in range(MAX_HELD):
        room.add(number)
    return clock, room, admitted


def test_nobody_is_let_in_until_it_opens_and_then_in_order_at_a_rising_pace():
    clock, room, admitted = full_room()
    room.discard(1)
    clock.move_to(10)
    assert admitted == []
    room.set_open(True)
    clock.move_to(10.1)
    assert len(admitted) == FIRST_RATE / 10
    clock.move_to(11)
    assert FIRST_RATE < len(admitted) < 2 * FIRST_RATE
    clock.move_to(15)
    assert admitted == [0, *range(2, MAX_HELD)]


def test_an_app_that_falls_over_again_gets_a_slow_start_again():
    clock, room, admitted = full_room()
    room.set_open(True)
    clock.move_to(3)
    room.set_open(False)
    admitted.clear()
    clock.move_to(5)
    room.set_open(True)
    clock.move_to(5.1)
    assert len(admitted) == FIRST_RATE / 10
