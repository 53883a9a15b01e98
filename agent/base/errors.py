"""The errors that end a command. The hook commands use this module, so it imports nothing."""


class CommandError(Exception):
    """The message is for the user. The exit status is 2 for wrong usage, and 1 for most other failures."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class SettingsError(Exception):
    def __init__(self, problems: list[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems
