"""What an image runs by itself, as `docker image inspect` prints it for --inspect."""

import json
import re
from dataclasses import asdict, dataclass
from typing import Any

from agent.inject.refusal import RefusalError

_FIX = 'Pull the app\'s image, and pass --inspect "$(docker image inspect IMAGE)".'


@dataclass(frozen=True)
class ImageCommand:
    names: list[str]  # An image that was never tagged has none.
    entrypoint: list[str]
    cmd: list[str]
    stop_signal: str

    def is_for(self, image: str | None) -> bool:
        return image is not None and _full_name(image) in map(_full_name, self.names)

    def saved(self) -> str:
        """Return it as one value of a meta block, with nothing in it that Nomad would fill in."""
        return json.dumps(asdict(self)).replace("$", r"\u0024").replace("%", r"\u0025")

    @classmethod
    def load(cls, saved: str) -> "ImageCommand | None":
        try:
            fields = json.loads(saved)
            lists = (_strings(fields[name]) for name in ("names", "entrypoint", "cmd"))
            return cls(next(lists), next(lists), next(lists), str(fields["stop_signal"]))
        except (ValueError, TypeError, KeyError, RecursionError):
            return None


def read_inspection(text: str) -> list[ImageCommand]:
    try:
        images = [
            ImageCommand(
                _strings(each.get("RepoTags")) + _strings(each.get("RepoDigests")),
                _strings(each["Config"].get("Entrypoint")),
                _strings(each["Config"].get("Cmd")),
                str(each["Config"].get("StopSignal") or "SIGTERM"),
            )
            for each in json.loads(text)
        ]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        images = []
    if not images:
        raise RefusalError("--inspect does not hold what `docker image inspect` prints of an image.", _FIX)
    return images


def _strings(value: Any) -> list[str]:
    if value is not None and not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
        raise TypeError("not a list of strings")
    return value or []


def _full_name(image: str) -> str:
    """Return the name as Docker lists it: with a tag or else a digest, and without the default registry."""
    name = re.sub(r"^(https://)?((index\.|registry-1\.)?docker\.io/)?(library/)?", "", image)
    name = re.sub(r":[^/:@]+@", "@", name)
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"
