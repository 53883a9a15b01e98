import contextlib

import pytest

from tests.relay.rig import Rig


@pytest.fixture
def start_rig(raw_app):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(contextlib.closing(Rig(raw_app.port, **options)))
