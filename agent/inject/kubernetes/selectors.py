"""Label selectors, and a way to find those that match a pod without trying them all."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from agent.inject.kubernetes.fields import Fields
from agent.inject.kubernetes.objects import Object, as_text, may_share_namespace

T = TypeVar("T")


@dataclass(frozen=True)
class Selector:
    namespace: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    expressions: Sequence[Fields] = ()

    @classmethod
    def read(cls, selector: Fields, namespace: str) -> "Selector":
        return cls(namespace, as_text(selector.mapping("matchLabels")), selector.mappings("matchExpressions"))

    def matches(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return (
            may_share_namespace(self.namespace, namespace)
            and self.labels.items() <= labels.items()
            and all(_holds(expression, labels) for expression in self.expressions)
        )


def _holds(expression: Fields, labels: Mapping[str, str]) -> bool:
    value = labels.get(expression.text("key"))
    is_listed = value in expression.texts("values")
    results = {
        "In": is_listed,
        "NotIn": not is_listed,
        "Exists": value is not None,
        "DoesNotExist": value is None,
    }
    return results.get(expression.text("operator"), True)


class SelectorIndex(Generic[T]):
    """Each item is filed under its selector's rarest label, so 500 workloads do not each try 500 Services."""

    def __init__(self, items: Iterable[tuple[Selector, T]]) -> None:
        self._items = list(items)
        self._positions: dict[tuple[str, str] | None, list[int]] = defaultdict(list)
        uses = Counter(label for selector, _ in self._items for label in selector.labels.items())
        for position, (selector, _) in enumerate(self._items):
            rarest = min(selector.labels.items(), key=uses.__getitem__, default=None)
            self._positions[rarest].append(position)

    def matching(self, workload: Object) -> list[T]:
        namespace, labels = workload.namespace, workload.pod_labels
        positions = sorted(each for key in (None, *labels.items()) for each in self._positions.get(key, ()))
        candidates = (self._items[position] for position in positions)
        return [item for selector, item in candidates if selector.matches(namespace, labels)]
