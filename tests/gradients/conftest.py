"""The fixture on which rules are explored widely."""

import pytest
from support import make_device

import gputensor as gt


@pytest.fixture
def host():
    """The host as the default device. It runs the same rules as any other, and compiles nothing."""
    with gt.use_device(make_device("host")) as chosen:
        yield chosen
