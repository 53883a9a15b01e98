import math

from agent.relay.delivery import SLOW_LINK, Delivery


def done_at(delivery, deadline=math.inf, talking=False):
    return delivery.done_at(drain_began_at=0, deadline=deadline, client_is_talking=talking)


def test_sends_queue_behind_each_other_on_the_slow_link():
    delivery = Delivery()
    delivery.sent(2 * SLOW_LINK, now=0)
    delivery.sent(SLOW_LINK, now=1)
    assert done_at(delivery) == 3
    delivery.sent(SLOW_LINK, now=10)
    assert done_at(delivery) == 11


def test_an_answer_shows_that_all_was_read_but_only_if_it_came_later():
    delivery = Delivery()
    delivery.sent(8 * SLOW_LINK, now=1)
    delivery.answered(at=0.5)
    assert done_at(delivery) == 9
    delivery.answered(at=2)
    assert done_at(delivery) == 2


def test_a_silent_client_gets_half_of_the_time_left_and_a_talking_one_what_it_needs():
    delivery = Delivery()
    delivery.sent(1000 * SLOW_LINK, now=2)
    assert (done_at(delivery, deadline=20), done_at(delivery, deadline=20, talking=True)) == (11, 18)


def test_what_the_kernel_still_holds_is_delivered_when_it_is_first_seen_gone():
    delivery = Delivery()
    for queued, now, expected in [(False, 1, -math.inf), (True, 30, 30), (False, 31, 31), (False, 32, 31)]:
        delivery.checked(queued, now)
        assert done_at(delivery, deadline=40) == expected
