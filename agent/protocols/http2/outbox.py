"""The agent's own frames for one peer, which wait for a gap between the relayed frames."""

from agent.protocols.http2 import frames as h2

_PROMPT_REFUNDS, _REFUND_BATCH = 1000, 8192


class Outbox:
    def __init__(self) -> None:
        self.frames: list[bytes] = []
        # The peer has spent this much of its flow-control window on DATA that the agent dropped, and gets it
        # back in a WINDOW_UPDATE. It is negative while the agent has added more DATA than it has dropped.
        self.refund = 0
        self._refunds = 0

    @property
    def is_empty(self) -> bool:
        return not (self.frames or self.refund)

    def take(self) -> bytes:
        # A peer that sends tiny frames and never reads must not fill the agent's memory with refunds.
        if self.refund >= (1 if self._refunds < _PROMPT_REFUNDS else _REFUND_BATCH):
            self.frames.append(h2.window_update(min(self.refund, h2.MAX_STREAM_ID)))
            self.refund, self._refunds = 0, self._refunds + 1
        frames = b"".join(self.frames)
        self.frames.clear()
        return frames
