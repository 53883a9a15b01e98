"""A drain's timers, and how they are fitted to its one deadline."""

import math
from dataclasses import dataclass, replace
from typing import Literal

CONFIRMATION_PATIENCE = 2.0
LAST_CLOSE_MARGIN = 2.0  # between the last paced close and the deadline
LONGEST_LAST_STRETCH = 5.0
SLOWEST_PACE = 100.0  # closes a second
# A platform that restarts every task signals the launcher and the agent together, in either order. A held
# drain lasts this long at least, so that the agent's own signal can still turn it into an ordinary one.
HELD_QUIET = 0.5
HELD_SPREAD = 1.0


def last_close_at(shedding_at: float, deadline: float) -> float:
    """When the paced closes must be done. They keep at least half of the time that shedding has."""
    return deadline - min(LAST_CLOSE_MARGIN, (deadline - shedding_at) / 2)


@dataclass(frozen=True)
class Timing:
    timeout: float
    min_delay: float
    quiet: float
    spread: float
    stream_grace: float | None
    endless_age: float | None = None  # a stream this old when shedding begins gets no grace
    handover: float | Literal["auto"] | None = "auto"
    hold: float | None = None
    closes_within: float = math.inf  # a nearer limit than the deadline, for the paced closes alone

    @property
    def last_stretch(self) -> float:
        """The time before the deadline that is kept for the last resorts: closed listeners and hand-over."""
        return min(LONGEST_LAST_STRETCH, self.timeout / 4)

    def confirmation_due_at(self, min_delay_ends_at: float, deadline: float) -> float:
        """Shedding keeps at least half of what the minimum delay leaves."""
        return min_delay_ends_at + min(CONFIRMATION_PATIENCE, (deadline - min_delay_ends_at) / 2)

    def handover_at(self, shedding_at: float, deadline: float) -> float:
        if self.handover is None:
            return math.inf
        if self.handover != "auto":
            return min(shedding_at + self.handover, deadline - min(LAST_CLOSE_MARGIN, self.last_stretch))
        # The stream grace would cut these connections, so the app gets its chance no later than that.
        grace = math.inf if self.stream_grace is None else self.stream_grace
        return max(shedding_at, min(deadline - self.last_stretch, shedding_at + grace))

    def while_held(self) -> "Timing":
        """New clients wait for all of a held drain, so it hurries, and leaves most of the hold to the app."""
        assert self.hold is not None
        handover = self.handover
        if handover is not None:
            handover = HELD_QUIET if handover == "auto" else max(min(handover, self.hold / 4), HELD_QUIET)
        return replace(
            self,
            quiet=HELD_QUIET,
            spread=min(self.spread, HELD_SPREAD),
            handover=handover,
            closes_within=self.hold / 4,
        )
