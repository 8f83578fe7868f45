"""What every test of this folder runs under: exact buffers, and Oclgrind's reports as failures."""

import pytest
from on_driver import without_chatter

from gputensor.engine import pool


@pytest.fixture(autouse=True)
def _exact_buffers():
    """The pool rounds sizes up, which would hide a short overrun."""
    pool.use_exact_sizes(True)
    yield
    pool.use_exact_sizes(False)


@pytest.fixture
def diagnostics(capfd):
    """A function that returns what the driver has reported since the last call."""
    return lambda: without_chatter(capfd.readouterr().err)
