"""The checks of the settings that need the machine on which the agent runs: its files and addresses."""

from collections.abc import Iterator

from agent.base.tls import TlsFileError
from agent.config import addresses, rules
from agent.config.variables import Settings, example_of, shown_variable, written_ports


def machine_problems(settings: Settings) -> Iterator[str]:
    yield from rules.loops(settings, addresses.leads_to_on_this_machine)
    for prefix, (_, port) in written_ports(settings).items():
        if files := port.tls_files:
            try:
                files.server_context()
            except TlsFileError as error:
                name = f"{prefix}TLS_{error.field.upper()}"
                shown = shown_variable(name, getattr(files, error.field))
                yield f"{shown} cannot be used: {error.reason}. {example_of(name)}"
