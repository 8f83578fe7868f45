"""The router: the one place that decides where an operation runs.

An operation has operands, and an amount of *work*: the elements of its largest operand or of its result,
unless `savings` or its function knows better. Work under `min_device_size` is small, and so is any more that
`thrift` holds back. The first rule that applies decides:

1. It writes to memory that is held on the host: the host.
2. Every operand is in host memory, and the work is small, or none of them is free to leave: the host. But a
   GPU takes very large work on lent memory, with a copy of that.
3. Some operand is on a device, the work is under a quarter of that size (on a GPU, 1/32), and there has been
   enough small work there to pay for bringing the operands back (see `residence`): the host.
4. It needs float64, which the device lacks: the device's *partner*, to which the operands move. Without one,
   the host, with copies of the operands that are on the device.
5. Otherwise the device that the operands belong to.

A partner is a second back end for the same `Device`, on the best hardware that has float64, which is usually
the CPU. So arrays keep their `.device`, and mix freely. Work in a narrower float goes back to the device's
own back end. Work in integers or booleans gives the same bits on either, so it stays with its operands.

It reads no clock and no cache, so a program is routed alike on every run.
"""

from gputensor.engine.dtypes cimport code_of, is_double, is_inexact
from gputensor.engine.placement cimport home_among, is_across, is_partner, may_move_to, to_device
from gputensor.engine.residence cimport brings_to_host, copy_to_host, try_to_host
from gputensor.engine.settings cimport host_below, is_main_thread, threshold
from gputensor.engine.storage cimport FREED, LENT, PENDING, Loan, TensorStorage, is_held_on_host, memory_of
from gputensor.engine.thrift cimport note_small_work

import warnings

from gputensor.core.device import resolve
from gputensor.core.origins import give_notice
from gputensor.engine import hooks, recording

cdef enum:
    # A threshold under this says that the user wants kernels, whatever they cost.
    LEAST_FOR_BLAS = 1024
    # A GPU launches faster than a CPU, and leaving it takes a transfer, so it keeps this much smaller work.
    STAYS_APART = 8
    # Work on lent memory must be this many times the least large work to repay its own upload.
    WORTH_AN_UPLOAD = 16
    # After this many large operations have found one array lent, it is no passing loan.
    MAX_HINDRANCES = 8

#: Whether the notice about a missing float64 has been given.
has_noticed_doubles = False
#: For each back end without float64 that has been asked for it, its partner, or None.
partners = {}
cdef dict known_partners = partners
# Of a back end and its partner, the one that did the main thread's latest large work.
cdef Backend latest_side = None
cdef set noticed_places = set()
cdef Backend host = None


cdef Backend host_backend():
    global host
    if host is None:
        host = host_device._backend
    return host


cdef bint is_in_doubles(View view) noexcept:
    """Whether it has one of the two double dtypes, or is over host memory that has, which should not move."""
    return is_double(view.code) or (view.storage.backend is None and is_double(view.storage.code))


cdef bint needs_doubles(object operands, object precision) except -1:
    """`precision` is None, a dtype that the work is done in, or a loop, which casts its operands."""
    cdef bint casts = hasattr(precision, "inputs")
    for dtype in (*precision.inputs, precision.dtype) if casts else (precision,):
        if is_double(code_of(dtype)):
            return True
    for operand in operands:
        # An ndarray that a loop only casts is cast before it is uploaded.
        if type(operand) is View and is_in_doubles(operand):
            if not (casts and (<View>operand).storage.home is host_device):
                return True
    return False


def refuse_recording_doubles(Backend backend not None):
    recording.refuse(
        f"float64 or complex128 work, since {backend.device} has no float64",
        "Use float32, or move it out of the block.",
    )


cdef int announce_doubles(Backend backend, bint is_large) except -1:
    global has_noticed_doubles
    refuse_recording_doubles(backend)
    if is_large and not has_noticed_doubles:
        has_noticed_doubles = True
        message = (
            f"{backend.device} ({backend.device.name}) has no float64, so work that needs float64 or "
            "complex128 runs in NumPy on the host. Use float32 or complex64 to keep it on the device, or "
            "install a CPU's OpenCL driver, such as the [cpu] extra's, to run it in kernels there."
        )
        give_notice(message)
    return 0


cdef Backend partner_of(Backend backend):
    """Where the float64 work of a back end that lacks it runs, or None. A recording has only one queue."""
    if recordings and recording.current() is not None:
        return None
    if backend not in known_partners:
        hooks.find_partner(backend)
    return known_partners[backend]


cdef bint is_in_floats(object operands, object precision) except -1:
    cdef bint is_loop = hasattr(precision, "inputs")
    if is_inexact(code_of(precision.dtype if is_loop else precision)) or (is_loop and precision.op.is_users):
        return True
    return any([type(each) is View and is_inexact((<View>each).code) for each in operands])


cdef bint is_on(object operands, Backend backend) except -1:
    return any([type(each) is View and (<View>each).storage.backend is backend for each in operands])


cdef bint is_most_of_storage(View view) noexcept:
    return 2 * min(view.layout.size, view.layout.high - view.layout.low + 1) >= view.storage.size


cdef Backend choose_side(Backend backend, object operands, object precision, View target, bint is_large):
    """Rule 4, for a back end that lacks float64 or is the partner of one that does."""
    global latest_side
    cdef Backend side, own = backend.device._backend
    cdef View view
    if needs_doubles(operands, precision):
        side = partner_of(own) if is_large or known_partners.get(own) is not None else None
        if side is None:
            announce_doubles(own, is_large)
            return host_backend()
    elif known_partners.get(own) is None or partner_of(own) is None:
        return own
    elif is_in_floats(operands, precision):
        side = own
    elif target is not None and target.storage.backend is not None:
        side = target.storage.backend
    elif latest_side is None or latest_side.device is not own.device or not is_main_thread():
        side = backend
    else:
        side = latest_side if is_on(operands, latest_side) or not is_on(operands, backend) else backend
    if not (is_large or is_on(operands, side)):
        return host_backend()
    # The host also writes to a storage that may not cross, or to a small part of one that would have to.
    if target is not None and not may_move_to(target.storage, side):
        return host_backend()
    if target is not None and is_across(target.storage, side) and not is_most_of_storage(target):
        return host_backend()
    # An operand goes across by way of host memory. Of a small part of a storage, `localize` takes a copy.
    for view in [each for each in operands if type(each) is View]:
        if is_across(view.storage, side) and (side.has_float64 or not is_double(view.storage.code)):
            if is_most_of_storage(view):
                try_to_host(view.storage)
    if is_large:
        side.small_streak = 0
        if is_main_thread():
            latest_side = side
    return side


cdef bint is_apart_from_host(Backend backend) noexcept:
    """Whether it is a device with memory of its own."""
    return backend.commands is not None and not (backend.works_in_place or backend.is_abandoned)


cdef int note_hindrance(TensorStorage storage, object home) except -1:
    """Large work has found a storage lent. If that goes on, say so, once for each line that lends."""
    cdef Loan loan = storage.loan
    if loan is None or loan.place is None or home is host_device:
        return 0
    loan.hindrances += 1
    if loan.hindrances == MAX_HINDRANCES and loan.place not in noticed_places:
        if is_apart_from_host((device := resolve(home))._backend):
            noticed_places.add(loan.place)
            message = (
                f"an array of {storage.nbytes:,} bytes cannot stay on {device}, since something still holds "
                f"the memory that {loan.place[0]}:{loan.place[1]} shared. "
                "So each operation uploads it again, "
                "or runs on the host. Let go of that ndarray, or take a copy there with x.download()."
            )
            try:
                warnings.warn_explicit(message, RuntimeWarning, *loan.place)
            except RuntimeWarning as notice:  # the program is right, so no filter may make this end it
                warnings.showwarning(notice, RuntimeWarning, *loan.place)
    return 0


cdef bint writes_in_place(TensorStorage target) except -1:
    """Rule 1, for large work that has found every operand in host memory."""
    if recordings or not target.pins[<int>LENT]:
        return False
    note_hindrance(target, target.home)
    return True


cdef Backend choose(object operands, Py_ssize_t work, object home, object precision, View target):
    """The back end for an operation. Operands that are not views are ignored. `home` counts as one's device.

    It may wait for the device, so call it without the lock. If another thread then moves an operand,
    `localize` still brings its values to the back end that was chosen.
    """
    cdef Backend backend = None
    cdef TensorStorage storage, lent = None
    cdef bint is_free_to_leave = home is not host_device
    for operand in operands:
        if type(operand) is View:
            storage = (<View>operand).storage
            work = max(work, (<View>operand).layout.size)
            if storage.backend is not None:
                backend = storage.backend
            elif storage.state == FREED:
                memory_of(storage)
            elif storage.pins[<int>LENT] and (<View>operand).layout.size >= settings.min_device_size:
                lent = storage
            is_free_to_leave |= storage.home is not host_device and not storage.pins[<int>LENT]
    home = home_among(operands, home)
    cdef bint is_large = work >= threshold()
    if lent is not None and is_large:
        note_hindrance(lent, home)
        if not is_free_to_leave and home is not host_device and work // WORTH_AN_UPLOAD >= threshold():
            is_free_to_leave = is_apart_from_host(resolve(home)._backend)
    if target is not None and target.storage.backend is None and is_held_on_host(target.storage):
        return host_backend()
    if backend is None:
        if not (is_large and is_free_to_leave):
            return host_backend()
        backend = resolve(home)._backend
        if backend.is_abandoned or backend.device is host_device:
            return host_backend()
    elif backend.is_recorded_host and resolve(home).kind != "host":
        backend = resolve(home)._backend
    cdef Py_ssize_t least_to_stay = -(-settings.medium_size // (1 if backend.works_in_place else STAYS_APART))
    if is_large or (work >= least_to_stay and host_below() <= settings.min_device_size):
        backend.small_streak = 0
    elif brings_to_host(operands):
        return host_backend()
    else:
        note_small_work()
    if not backend.has_float64 or (known_partners and is_partner(backend)):
        return choose_side(backend, operands, precision, target, is_large)
    return backend


cdef bint leaves_to_blas(View a, View b) except -1:
    """Whether a product of a matrix and a vector counts as small work, and both are in host memory now.

    On a CPU, BLAS runs that at the memory's speed, as a kernel would, and needs no launch.
    """
    if a.storage.state == PENDING or b.storage.state == PENDING or a.storage.tape or b.storage.tape:
        return False
    if settings.min_device_size < LEAST_FOR_BLAS or recordings:
        return False
    cdef Backend backend = a.storage.backend or b.storage.backend
    if backend is None:
        backend = resolve(home_among((a, b), host_device))._backend
    return backend.works_in_place and not backend.is_abandoned and brings_to_host((a, b))


def route(views, work=0, home=host_device, dtype=None):
    """The back end for `work` elements' worth of work on these views, done in `dtype` if that is given."""
    return choose(views, min(work, 1 << 62), home, dtype, None)


def can_do_float64(Backend backend not None):
    """Whether it, or its partner, has kernels in float64."""
    return backend.has_float64 or partner_of(backend) is not None


def route_new(size, dtype, home):
    """The back end that should hold a new array."""
    cdef Backend backend = choose((), min(size, 1 << 62), home, None, None)
    cdef int code = code_of(dtype)
    if is_double(code) and not backend.has_float64:
        return partner_of(backend) or host_backend()
    if is_partner(backend) and is_inexact(code) and not is_double(code):
        return backend.device._backend
    return backend


def runs_on_host(views, work=0, home=host_device, dtype=None):
    """Whether `route` chooses the host."""
    return choose(views, min(work, 1 << 62), home, dtype, None).device is host_device


def is_small(work):
    """Whether this much work, on values in host memory, is left to NumPy."""
    return work < threshold()


def least_large_size():
    """The fewest elements that a new value must have to be made on a device."""
    return min(threshold(), 1 << 62)


cpdef View localize(View view, Backend backend):
    """A view's values where a back end can read them."""
    if view.storage.backend is backend:
        return view
    return copy_to_host(view) if backend.device is host_device else to_device(view, backend)
