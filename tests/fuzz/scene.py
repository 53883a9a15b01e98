"""A client and an app that follow their protocol, and between them a drain and a network with any delays."""

from contextlib import contextmanager

from tests.protocols.wire import Wire


@contextmanager
def well_formed():
    """Whatever a witness's parser raises is a finding."""
    try:
        yield
    except AssertionError:
        raise
    except Exception as error:
        raise AssertionError(f"malformed: {error!r}") from error


class Scene:
    """A subclass plays both peers. They write to `from_client` and `from_app`, and it ends with `judge`."""

    def __init__(self, choices):
        self._choices = list(reversed(choices))
        self.wire = Wire()
        self.from_client, self.from_app = bytearray(), bytearray()  # on their way to the agent
        self._read_by_client = self._read_by_app = 0
        self.app_died = False
        self.wire.agree(stream_end=self.pick("auto", "auto", "abrupt"), ws_reply_wait=self.pick(0, 5, "auto"))

    def pick(self, *options):
        return options[self._choices.pop() % len(options)] if self._choices else options[0]

    def play(self):
        wire, dies = self.wire, self.pick(False, False, False, True)
        talk = [self.client_acts, self.app_acts, self.app_acts, self._carry_all]
        links = [self._carry_from_client, self._carry_from_app, self._carry_to_client, self._carry_to_app]
        orders = [wire.withdraw, wire.leave, wire.end, wire.end, wire.resume]
        while self._choices:
            self.pick(
                *talk * 3,
                *[lambda link=link: link(self.pick(1, 2, 5, 9, 20, 50, 1000)) for link in links] * 2,
                *[lambda: wire.wait(self.pick(0.01, 0.06, 0.3, 1.1))] * 2,
                lambda: self.pick(*orders)(),
            )()
        wire.leave()
        if dies:
            self.app_died = True
            wire.hang_up()
            self._carry_to_client()
        else:
            self._settle()
        self.judge()

    def _settle(self):
        """The peers finish what they began, and the drain has all the time that it needs."""
        for _ in range(30):
            self.wire.end()
            self._carry_all()
            self.wind_down()
            self._carry_all()
            self._carry_all()
            if self.wire.out.finished:
                return
            self.wire.wait(1)
        raise AssertionError("the goodbye never ends")

    def _carry_all(self):
        self._carry_from_client()
        self._carry_to_app()
        self._carry_from_app()
        self._carry_to_client()

    def _carry_from_client(self, count=None):
        self.wire.client(bytes(self.from_client[:count]))
        del self.from_client[:count]

    def _carry_from_app(self, count=None):
        self.wire.app(bytes(self.from_app[:count]))
        del self.from_app[:count]

    def _carry_to_client(self, count=None):
        if data := self.wire.to_client[self._read_by_client :][:count]:
            self._read_by_client += len(data)
            with well_formed():
                self.client_reads(data)

    def _carry_to_app(self, count=None):
        if data := self.wire.to_app[self._read_by_app :][:count]:
            self._read_by_app += len(data)
            with well_formed():
                self.app_reads(data)
