"""`numpy.typing`."""

import typing as _typing

import numpy.typing

from gputensor.namespace.exports import complete

if _typing.TYPE_CHECKING:  # at run time it would warn of the names that NumPy has deprecated
    from numpy.typing import *  # noqa: F403

complete(__name__, numpy.typing)
