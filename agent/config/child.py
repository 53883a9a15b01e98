"""Loads the running agent's settings in a short-lived child process.

pydantic-settings is needed once, but would take a quarter of the agent's memory for good. So a child imports
it, sends the finished `Settings` through a pipe, and exits. Meanwhile the parent imports the rest of the
agent, on another core if there is one.
"""

import contextlib
import os
import pickle
import traceback
from typing import NoReturn

from agent.config.settings import Settings, SettingsError, load_settings


class SettingsLoader:
    def __init__(self, env_file: str | None) -> None:
        """Start the child. Call this before any thread is started."""
        self._reader, writer = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            os.close(self._reader)
            _load_and_exit(env_file, writer)
        os.close(writer)

    def result(self) -> Settings:
        """Wait for the child, and return the settings or raise a SettingsError."""
        with open(self._reader, "rb") as pipe:
            answer = pipe.read()
        with contextlib.suppress(ChildProcessError):  # The agent may have inherited an ignored SIGCHLD.
            os.waitpid(self._pid, 0)
        if not answer:
            raise SettingsError(["The process that reads the settings has died. Check the memory limit."])
        if isinstance(settings_or_problems := pickle.loads(answer), Settings):
            return settings_or_problems
        raise SettingsError(settings_or_problems)


def _load_and_exit(env_file: str | None, writer: int) -> NoReturn:
    # Otherwise pydantic would search every installed package for plugins.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"
    try:
        try:
            answer = pickle.dumps(load_settings(env_file))
        except SettingsError as error:
            answer = pickle.dumps(error.problems)
        with open(writer, "wb") as pipe:
            pipe.write(answer)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)
