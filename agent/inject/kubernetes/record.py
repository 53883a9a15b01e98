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
    held: list[str] = []  # the containers whose preStop hook waits for the drain
    ports: dict[str, str] = {}  # each name that the agent took, and the app's new name for its port
    variables: list[str] = []  # the names that were given with --set
    targets: list[int] = []  # in a Service: the ports whose targetPort became a name
    was: dict[str, str] = {}  # each value that was replaced, as it was written after its colon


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
    """Changes a pod template or a Service, and remembers what stood there. `owner` tells equal keys apart."""

    def __init__(self, text: str, record: Record) -> None:
        self._text = text
        self.record = record

    def replace(self, fields: Fields, name: str, value: Any, owner: str = "") -> None:
        entry = fields.node.entry(name) if fields.node else None
        if name in fields.respelled:
            self.record.was[_label(owner, name)] = fields.respelled.pop(name)
        elif name in fields and entry:
            self.record.was[_label(owner, name)] = self._text[entry.after_colon : entry.node.end]
        fields[name] = copy(value)

    def inside(self, fields: Fields, name: str, owner: str = "") -> Fields:
        """The mapping of that name, which is made if it is missing or empty."""
        if not fields.mapping(name):
            self.replace(fields, name, {}, owner)
        return fields.mapping(name)

    def append(self, fields: Fields, name: str, item: dict[str, Any], owner: str = "") -> None:
        if not fields.mappings(name):
            self.replace(fields, name, [], owner)
        fields[name].append(copy(item))

    def write(self, owner: Fields) -> None:
        annotations = self.inside(self.inside(owner, "metadata"), "annotations")
        annotations[ANNOTATION] = self.record.model_dump_json(exclude_defaults=True)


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
        del owner["metadata"]["annotations"][ANNOTATION]
        self.restore_if_empty(owner["metadata"], "annotations")
        self.restore_if_empty(owner, "metadata")


def _label(owner: str, name: str) -> str:
    return f"{owner}.{name}" if owner else name


def _damaged(line: int) -> RefusalError:
    return RefusalError(
        f"The annotation {ANNOTATION}, near line {line}, is not as inject wrote it.",
        "Put it back, or start from the manifest without the agent.",
    )
