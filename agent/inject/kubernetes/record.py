"""What `inject` replaced, kept in an annotation so that `uninject` works on what a cluster hands back."""

from typing import Any

from pydantic import BaseModel, ValidationError

from agent.inject.kubernetes import tree
from agent.inject.kubernetes.fields import Fields, copy
from agent.inject.refusal import RefusalError

ANNOTATION = "drain-agent/injected"


class Record(BaseModel):
    """Users' manifests hold these, so a field may be added but never renamed or removed."""

    app: str = ""
    transparent: bool = False
    held: list[str] = []  # The containers whose preStop hook waits for the drain.
    ports: dict[str, str] = {}  # Each name that the agent took, and the app's new name for its port.
    named: list[int] = []  # The ports that --first-install gave a name.
    declared: list[int] = []  # The ports that it had to declare as well.
    variables: list[str] = []  # The names that were given with --set.
    targets: list[int] = []  # In a Service, the ports whose targetPort became a name.
    annotations: list[str] = []  # The annotations that were set, apart from this one.
    was: dict[str, str] = {}  # Each value that was replaced, as it was written after its colon.


def read(owner: Fields) -> Record | None:
    """`owner` is a pod template or a Service."""
    annotations = owner.mapping("metadata").mapping("annotations")
    if ANNOTATION not in annotations:
        return None
    try:
        return Record.model_validate_json(str(annotations[ANNOTATION]))
    except ValidationError:
        raise _damaged(annotations.line) from None


class Recorder:
    """Changes a pod template or a Service, and remembers what stood there.

    `owner`, such as a container's name, goes before a key in the record, so that equal keys stay distinct.
    """

    def __init__(self, record: Record) -> None:
        self.record = record

    def replace(self, fields: Fields, name: str, value: Any, owner: str = "") -> None:
        if name in fields:
            self.record.was[_label(owner, name)] = fields.spelling(name)
        fields.respelled.pop(name, None)
        fields[name] = copy(value)

    def inside(self, fields: Fields, name: str, owner: str = "") -> Fields:
        """Return the mapping of that name, which is made if it is missing or empty."""
        if not fields.mapping(name):
            self.replace(fields, name, {}, owner)
        return fields.mapping(name)

    def append(self, fields: Fields, name: str, item: dict[str, Any], owner: str = "") -> None:
        if not fields.mappings(name):
            self.replace(fields, name, [], owner)
        fields[name].append(copy(item))

    def annotate(self, owner: Fields, key: str, value: str) -> None:
        self.record.annotations.append(key)
        self.replace(self._annotations(owner), key, value)

    def write(self, owner: Fields) -> None:
        annotations = self._annotations(owner)
        # Sorted, so that the order of the changes does not show in the result.
        self.record.was = dict(sorted(self.record.was.items()))
        annotations[ANNOTATION] = self.record.model_dump_json(exclude_defaults=True)

    def _annotations(self, owner: Fields) -> Fields:
        return self.inside(self.inside(owner, "metadata"), "annotations")


class Restorer:
    """Undoes what a Recorder did."""

    def __init__(self, record: Record) -> None:
        self.record = record

    def restore(self, fields: Fields, name: str, owner: str = "") -> None:
        spelling = self.record.was.get(_label(owner, name))
        if spelling is None:
            fields.pop(name, None)
            return
        try:
            fields[name] = copy(tree.parse(f"value: {spelling}\n")[0].value["value"])
        except RefusalError:
            raise _damaged(fields.line) from None
        fields.respelled[name] = spelling

    def restore_if_empty(self, fields: Fields, name: str, owner: str = "") -> None:
        if not fields.get(name):
            self.restore(fields, name, owner)

    def remove(self, fields: Fields, name: str, *item_names: str, owner: str = "") -> None:
        kept = [item for item in fields.mappings(name) if item.get("name") not in item_names]
        if kept != fields.mappings(name):
            fields[name] = kept
            self.restore_if_empty(fields, name, owner)

    def erase(self, owner: Fields) -> None:
        for key in self.record.annotations:
            self.restore(owner["metadata"]["annotations"], key)
        del owner["metadata"]["annotations"][ANNOTATION]
        self.restore_if_empty(owner["metadata"], "annotations")
        self.restore_if_empty(owner, "metadata")


def _label(owner: str, name: str) -> str:
    return f"{owner}.{name}" if owner else name


def _damaged(line: int) -> RefusalError:
    return RefusalError(
        f"The annotation {ANNOTATION}{f', near line {line},' if line else ''} is not as inject wrote it.",
        "Put it back, or start from the manifest without the agent.",
    )
