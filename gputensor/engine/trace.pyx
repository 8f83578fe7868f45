"""Noting the steps that a function takes, so that `recipes` can repeat them without the function.

A step is a call of a few engine functions, such as `elementwise` and `store`, or of one that is marked
`@step`. It takes and returns views. Anything else that a later call might have to do again, or might do
otherwise, spoils the trace: a read of values, a warning, a primitive outside a step.
"""

import warnings

from gputensor.engine import hooks


cdef object traced(object function, tuple arguments):
    """Take a step, and note it. Its own parts are not noted."""
    tracer.paused = True
    try:
        result = function(*arguments)
    except BaseException:
        tracer.spoiled = True
        raise
    finally:
        tracer.paused = False
    hooks.note_step(function, arguments, result)
    return result


def spoil():
    """Say that the function which is running cannot be repeated from its steps alone."""
    spoil_trace()


def warn(message, category, int stacklevel=2):
    """`warnings.warn`, for a function that might otherwise be repeated without it."""
    spoil_trace()
    warnings.warn(message, category, stacklevel)


cdef class step:
    """Marks a function of views and constants as one step. It returns a view, a tuple of them, or None."""

    cdef object function

    def __init__(self, function):
        self.function = function

    def __call__(self, *arguments):
        return traced(self.function, arguments) if is_tracing() else self.function(*arguments)
