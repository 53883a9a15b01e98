"""A raw TCP call that begins after shedding has begun delays a hand-over once it has proved long."""

from tests.support.net import wait_until


def test_a_long_call_is_waited_for_until_the_last_chance(start_rig, raw_app):
    rig = start_rig()
    client, app = raw_app.pair(rig.port, b"\0query")
    app.send(b"rows")
    client.expect(b"rows")
    rig.tell_all("leave")
    (connection,) = rig.relay.open_connections
    assert rig.call(connection.is_left_to_app, False)
    client.send(b"slow query")
    wait_until(lambda: not rig.call(connection.is_left_to_app, False))
    assert rig.call(connection.is_left_to_app, True)
    app.send(b"rows")
    wait_until(lambda: rig.call(connection.is_left_to_app, False))
