"""Reads a drain's report from a termination message, and puts it into words.

Any pod can write anything there. So a report must have the expected types and sizes, and only its numbers and
its `outcome` reach the metrics. Fields that this version does not know are ignored.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agent.base.printable import printable

_LONGEST_REPORT = 4096  # the kubelet cuts a termination message at this many bytes
_LONGEST_EXCERPT = 120

Count = Annotated[int, Field(ge=0, le=10**9)]
Word = Annotated[str, Field(pattern=r"^[a-z0-9_]{1,40}$")]


class Closed(BaseModel):
    model_config = ConfigDict(strict=True)

    graceful: Count = 0
    forced: Count = 0


class Report(BaseModel):
    model_config = ConfigDict(strict=True)

    outcome: Literal["clean", "forced"]
    duration_seconds: Annotated[float, Field(ge=0, le=7 * 24 * 3600)]
    connections: Annotated[dict[Word, Closed], Field(max_length=8)] = {}
    problems: Annotated[list[Word], Field(max_length=16)] = []
    waited_for: str | None = None
    unsure: Count = 0
    handed_over: Count = 0
    bypassed_connections: Count = 0
    undelivered_messages: Count = 0

    @property
    def forced(self) -> int:
        return sum(closed.forced for closed in self.connections.values())

    @property
    def was_bypassed(self) -> bool:
        """Whether the app had connections, and none of them went through the agent."""
        relayed = self.handed_over + sum(each.graceful + each.forced for each in self.connections.values())
        return self.bypassed_connections > 0 and not relayed


def parse(message: str) -> Report | None:
    try:
        return Report.model_validate_json(message) if len(message) <= _LONGEST_REPORT else None
    except ValidationError:
        return None


def describe(pod: str, report: Report) -> str:
    graceful = sum(closed.graceful for closed in report.connections.values())
    cut = ", ".join(f"{name} {closed.forced}" for name, closed in report.connections.items() if closed.forced)
    counts = {
        f"cut ({cut})": report.forced,
        "ended on a guess (unsure)": report.unsure,
        "handed over to the app": report.handed_over,
        "bypassed the agent": report.bypassed_connections,
    }
    parts = [f"{graceful} closed gracefully", *(f"{count} {what}" for what, count in counts.items() if count)]
    sentences = [
        f"Pod {pod} drained in {report.duration_seconds:.1f} s.",
        f"Connections: {', '.join(parts)}.",
    ]
    if report.was_bypassed:
        sentences.append(
            "None went through the agent, so clients may have lost requests. Make sure that each Service's "
            "targetPort is the port's name and not its number, or add the pod annotation "
            'drain-agent/transparent: "true".'
        )
    if report.undelivered_messages:
        sentences.append(f"Undelivered messages: {report.undelivered_messages}.")
    if report.waited_for:
        sentences.append(f"It waited for {_excerpt(report.waited_for)}.")
    if report.problems:
        sentences.append(f"Problems: {', '.join(report.problems)}.")
    elif report.forced:
        sentences.append("If they needed more time, raise the pod annotation drain-agent/timeout.")
    return " ".join(sentences)


def describe_missing(pod: str, exit_code: int, message: str) -> str:
    left = f'a message that is not a report: "{_excerpt(message)}"' if message else "no report"
    return f"The agent in pod {pod} exited with status {exit_code} and left {left}."


def describe_unseen(pod: str) -> str:
    return (
        f"Pod {pod} was removed before its report was read, so how it drained is not known. "
        "It was deleted by force, its node was lost, or no controller was running."
    )


def _excerpt(text: str) -> str:
    return printable(text[:_LONGEST_EXCERPT])[:_LONGEST_EXCERPT]
