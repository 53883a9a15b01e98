"""The plan gives nothing less time than it had, on both platforms, and does what each setting says."""

from dataclasses import replace

import pytest

from agent.inject.options import Options
from agent.inject.plan import AppPort, Facts, Platform, plan, usual_settings
from agent.inject.refusal import RefusalError

POD = Facts(Platform.KUBERNETES, [AppPort("http", 8080)], stop_time=30, hold=10)
GROUP = Facts(
    Platform.NOMAD,
    [AppPort("http", "${NOMAD_ADDR_http}", listen="${NOMAD_ADDR_drain_http}")],
    stop_time=5,
    kill_limit=30,
    hold=20,
)
on_both = pytest.mark.parametrize("facts", [POD, GROUP], ids=["pod", "group"])


def planned(facts, **variables):
    return plan(facts, Options("image", variables=variables))


@pytest.mark.parametrize("platform", Platform)
def test_streams_are_left_to_the_agents_defaults(platform):
    assert "DRAIN_STREAM_GRACE" not in usual_settings(platform)


@on_both
def test_an_ordinary_service_needs_no_note(facts):
    assert planned(facts).notes == []


def test_a_drain_fits_the_platforms_limit_until_the_note_is_followed():
    slow = replace(GROUP, stop_time=40)
    result = planned(slow)
    assert (result.settings.timeout, result.kill_timeout) == (28, 30)
    assert "DRAIN_TIMEOUT=45s" in result.notes[0]
    assert planned(slow, DRAIN_TIMEOUT="45s").kill_timeout == 47
    assert planned(replace(slow, kill_limit=60)).notes == []


@on_both
def test_a_long_minimum_delay_lengthens_the_timeout(facts):
    settings = planned(facts, DRAIN_MIN_DELAY="30s").settings
    assert settings.min_delay == 30
    assert settings.timeout >= 45


@on_both
def test_the_apps_own_delay_is_kept(facts):
    assert planned(replace(facts, stop_delay=12)).settings.min_delay == 12


@pytest.mark.parametrize(("name", "short"), [("DRAIN_TIMEOUT", "21s"), ("DRAIN_MIN_DELAY", "1s")])
def test_a_setting_that_takes_time_away_gets_a_note_with_the_value_that_does_not(name, short):
    facts = replace(POD, stop_delay=9)
    (note,) = planned(facts, **{name: short}).notes
    assert planned(facts, **{name: note.rpartition(f"{name}=")[2].rstrip(".")}).notes == []


@on_both
@pytest.mark.parametrize(
    "variables",
    [
        {"DRAIN_HOLD": "false"},
        {"DRAIN_CONSUL_SERVICE": "web", "CONSUL_CACERT": "/only/in/the/task.pem"},
        {"DRAIN_TIMEOUT": "${meta.timeout}", "DRAIN_QUIET": "$(QUIET)"},
        {"DRAIN_TLS_CERT": "${NOMAD_SECRETS_DIR}/a.pem", "DRAIN_TLS_KEY": "/a.key"},
    ],
)
def test_settings_are_written_as_given_and_not_checked_against_this_machine(facts, variables):
    assert planned(facts, **variables).variables.items() >= variables.items()


def test_only_nomad_has_a_service_to_adopt():
    assert planned(GROUP, DRAIN_CONSUL_MODE="adopt").settings.effective_consul_mode == "adopt"
    with pytest.raises(RefusalError, match="DRAIN_CONSUL_MODE=register"):
        planned(POD, DRAIN_CONSUL_MODE="adopt")


@on_both
def test_a_client_authority_with_no_certificate_is_refused(facts):
    with pytest.raises(RefusalError, match="needs DRAIN_TLS_CERT"):
        planned(facts, DRAIN_TLS_CLIENT_CA="/ca.pem")


def test_ports_whose_names_make_the_same_variable_stay_apart():
    ports = [AppPort(name, 8000 + index) for index, name in enumerate(["http", "a-b", "a.b", "main"])]
    result = planned(replace(POD, ports=ports, ports_in_use=frozenset({7712})))
    assert result.listeners == [7710, 7713, 7714, 7715]
    assert sorted(port.app_address.port for port in result.settings.all_ports) == [8000, 8001, 8002, 8003]
