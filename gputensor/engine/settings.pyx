"""The settings that every operation reads, as they apply to this thread, kept where compiled code can.

A thread that is recording sends every size to the device, and keeps its scalars there, since a replay can
repeat nothing else.
"""

from cpython.contextvars cimport get_value

import os
import threading
import warnings

import numpy as np
from numpy._core.umath import _extobj_contextvar

from gputensor.core import device
from gputensor.core.config import Default, config, follow
from gputensor.engine import recording

cdef list recordings = recording.recordings
cdef object chosen_device = device.chosen
cdef list process_default = device.process_default


EVERYTHING = (1LL << 62) + 1


def _copy_settings():
    settings.host_below = settings.min_device_size = min(config.min_device_size, 1 << 62)
    settings.others_host_below = settings.min_device_size
    settings.medium_size = -(-settings.min_device_size // 4)
    settings.numpy_scalars = config.scalars == "numpy"
    # In its Array API mode, SciPy refuses one of NumPy's scalars beside one of our arrays.
    is_open = type(config.scalars) is Default and not os.environ.get("SCIPY_ARRAY_API")
    settings.marked_numpy_scalars = is_open or settings.numpy_scalars
    settings.requires_grad = config.requires_grad


def _note_main_thread():
    settings.main_thread = threading.main_thread().ident


follow(_copy_settings)
_note_main_thread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_main_thread)


cdef bint is_recording() except -1:
    return len(recordings) > 0 and recording.current() is not None


cdef Py_ssize_t threshold() except -1:
    """The least work that is worth a kernel."""
    return 0 if is_recording() else host_below()


cpdef bint gives_numpy_scalars() except -1:
    """Whether a scalar result is read at once, as NumPy's own."""
    return settings.numpy_scalars and not is_recording()


cdef object default_home():
    """`requested()`, without a call in the usual case that nothing has chosen a device."""
    if get_value(chosen_device) is None and process_default[0] is None:
        return None
    return device.requested()


# The floating-point errors that the program has asked to hear of, and the settings that said so.

cdef object errstate_variable = _extobj_contextvar
cdef tuple ERRORS = ("divide", "over", "under", "invalid")
cdef object known_errstate = None
cdef list known_filters = []
cdef tuple wishes = (frozenset(), False, False)
cdef bint has_wishes = False
cdef dict warnings_names = vars(warnings)
# From Python 3.14 on, `catch_warnings` may keep its filters apart from the module's.
cdef object get_filters = getattr(warnings, "_get_filters", None)


cdef object action_on_warnings(filters):
    """The most that may become of a RuntimeWarning, since a filter may match only some."""
    actions = set()
    for action, message, category, module, line in filters:
        if issubclass(RuntimeWarning, category):
            actions.add("always" if action == "all" else action)
            if not (message or module or line):
                break
    else:
        actions.add("default")
    for action in ("error", "always"):
        if action in actions:
            return action
    return "ignore" if actions == {"ignore"} else "default"


cdef object warning_filters():
    return warnings_names.get("filters", []) if get_filters is None else get_filters()


cdef bint wants_float_errors() except -1:
    global known_errstate, known_filters, wishes, has_wishes
    errstate = get_value(errstate_variable)
    filters = warning_filters()
    if errstate is not known_errstate or filters != known_filters:
        modes, action = np.geterr(), action_on_warnings(filters)
        raises = action == "error"
        explicit = {error for error, mode in modes.items() if mode not in ("ignore", "warn")}
        warned = {error for error, mode in modes.items() if mode == "warn" and raises}
        settings.warned_errors = sum([(modes[error] == "warn") << bit for bit, error in enumerate(ERRORS)])
        if action in ("ignore", "always"):
            settings.warned_errors = 0 if action == "ignore" else -1
        known_errstate, known_filters = errstate, list(filters)
        wishes, has_wishes = (frozenset(explicit | warned), bool(explicit), raises), bool(explicit) or raises
    return has_wishes


def float_error_wishes():
    """The keys of `np.geterr()` whose errors must be noticed; whether `np.errstate` itself asks for any, and
    not only a filter; and whether a RuntimeWarning may be an exception."""
    wants_float_errors()
    return wishes
