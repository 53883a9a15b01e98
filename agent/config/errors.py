"""What loading the settings raises. The hook commands use this, so it imports nothing."""


class SettingsError(Exception):
    def __init__(self, problems: list[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems
