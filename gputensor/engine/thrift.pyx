"""Thrift: a program that was written for NumPy gets the device only as far as its own work pays for that.

Starting a driver takes half a second, compiling a kernel a tenth, and waiting for one 50 µs. So each large
operation is credited with the time that a kernel would save on it, as `savings` estimates that.

1. Until the credit would pay for starting the driver, everything runs on the host. For a GPU it must also pay
   for compiling, in proportion to the functions that the program has used on large arrays.
2. Each write, which takes a launch, is a debit, and so is each wait. On a GPU so are transfers, and small
   operations that run there. While there is credit, large work goes to the device, and on a GPU so does work
   of a medium size. While there is none, only ample work does. Each debt takes more to clear than the last,
   so a program that the device does not suit soon stops trying it.
3. On a CPU, where changing sides is cheap, a function that has kernels of its own runs on the host until it
   has earned their compiling. Arithmetic, of which each formula is a kernel, must earn many compiles.
   On a GPU, where changing sides means transfers, that holds only for a function with many kernels.
   A transform compiles for each shape, so each shape must earn them.

This is the ski-rental rule: rent until that has cost as much as buying. It counts the work of the main
thread, and reads no clock and no cache, so every run decides alike. Other threads and worker processes get
their tasks by chance, so they keep to the host. It ends for good once the program uses one of gputensor's own
names, and never begins if the user has chosen a threshold.

While a program works in float64 on a GPU that lacks it, the rules are a CPU's, since that is where such work
goes: see `route`.

Outside thrift, a GPU keeps rule 2 for work of a medium size alone, unless the user has chosen a threshold.
So a long loop on a small grid moves to the GPU, while one operation on it does not.
"""

from gputensor.engine.dtypes cimport is_double, is_inexact
from gputensor.engine.residence cimport try_to_host
from gputensor.engine.settings cimport EVERYTHING, default_home
from gputensor.engine.storage cimport Backend, View, host_device

import os

from gputensor.core.config import DefaultSize, config, follow
from gputensor.core.cores import is_worker_process
from gputensor.core.device import resolve
from gputensor.engine import savings

# All in nanoseconds. For a GPU, starting and compiling count for a third of what they take, since `savings`
# errs that much on the low side.
cdef double START_GPU = 3e8, COMPILE_GPU = 6e7, START_CPU = 5e8, COMPILE = 1e8
cdef double FORMULA_COMPILES = 20
# On a GPU that has started, a function gets this many compiles without earning them.
cdef double UNEARNED_COMPILES = 5
cdef double WAIT = 6e4, LAUNCH = 2e4, OPERATION = 1.5e3, TRANSFER = 3e4
# On a CPU, what it costs to call a kernel on an array in host memory, and to copy each element into a buffer.
cdef double VISIT = 1e5, COPY = 0.4
# Once the driver runs, the credit is capped, so that the router follows a change in the program soon.
cdef double MOST_CREDIT = 4e6
# It takes that much to clear a first debt. Each later one takes twice as much, up to this.
cdef double MOST_OWED = 1e9
# NumPy is slower on operands that have left the cache, and a kernel then saves this much more on an element.
cdef double PAST_THE_CACHE = 0.5
cdef Py_ssize_t CACHED_SIZE = 1 << 19
# From this size on, an operation repays a wait by itself.
cdef Py_ssize_t AMPLE_SIZE = 1 << 20
cdef Py_ssize_t MAX_SHAPES = 1024
cdef tuple ENDING_SETTINGS = ("MIN_DEVICE_SIZE", "FALLBACK", "REQUIRES_GRAD")

cdef double credit = 0, owed = MOST_CREDIT, gpu_price = START_GPU
cdef bint is_over = False, is_on = False, is_in_debt = False, has_usual_size = True
#: The first back end that was started, which may be the host's.
cdef Backend started = None
#: On a CPU, the one account of all that only makes formulas.
cdef Account formulas = Account(FORMULA_COMPILES)
cdef bint may_have_gpu = savings.MAY_HAVE_GPU
#: Whether the latest large work in floats was in float64, which `started` lacks.
cdef bint is_on_partner = False


cdef class Account:
    """What the kernels of one function would save on an element, and have `earned` so far.

    On a CPU, the function gets them once it has earned the time of so many `compiles`. If it `is_by_shape`,
    each shape of its first operand has to.
    """

    def __init__(self, double compiles=1, bint is_by_shape=False):
        self.compiles, self.is_by_shape, self.has_kernels = compiles, is_by_shape, True


cdef Account account_for(object name):
    """A new account for the function of this name, or None if it has nothing to gain."""
    if name not in savings.RATES:
        return None
    cdef Account account = Account(savings.COMPILES.get(name, 1), name in savings.TRANSFORMS)
    account.rate, account.along_axes = savings.RATES[name], savings.ALONG_AXES.get(name, 1)
    account.cpu_rate = savings.CPU_RATES.get(name, max(account.rate - COPY, 0))
    account.is_product = name in savings.PRODUCTS
    account.has_kernels = not (name in savings.FUSING or account.is_product)
    return account


cdef Account account_of_ufunc(bint is_costly):
    cdef Account account = Account()
    account.rate, account.has_kernels = savings.COSTLY if is_costly else savings.ARITHMETIC, is_costly
    account.cpu_rate = savings.CPU_COSTLY if is_costly else savings.CPU_ARITHMETIC
    return account


cdef inline bint is_earned(Account account) noexcept:
    if is_for_cpu():
        return account.earned >= account.compiles * COMPILE
    return account.earned >= (account.compiles - UNEARNED_COMPILES) * COMPILE_GPU


cdef inline bint has_only_cpu() noexcept:
    return not may_have_gpu if started is None else started.works_in_place


cdef bint is_for_cpu() noexcept:
    return is_on_partner or has_only_cpu()


cdef void note_dtype(int code) noexcept:
    """The next operation's first array has this dtype."""
    global is_on_partner
    if started is not None and not started.has_float64 and is_inexact(code):
        is_on_partner = is_double(code)


cdef inline bint has_only_host() noexcept:
    return started is not None and started.device is host_device


cdef double saving_of(Account account, double work, bint has_axis) noexcept:
    cdef double factor = account.along_axes if has_axis else 1
    if is_for_cpu():
        return work * account.cpu_rate * factor
    if work >= settings.min_device_size and not settings.is_thrifty:
        return 0
    cdef double extra = min(account.rate * 3, PAST_THE_CACHE) if work >= CACHED_SIZE else 0
    return work * (account.rate * factor + extra)


cdef double saving_of_product(double terms) except -1:
    """On a CPU, BLAS is the kernel."""
    return 0 if is_for_cpu() or not settings.is_thrifty else terms * savings.TERM


cdef Py_ssize_t usual_threshold() noexcept:
    if started is None or has_only_host():
        return EVERYTHING
    return AMPLE_SIZE if is_in_debt else settings.min_device_size if is_for_cpu() else settings.medium_size


cdef void set_threshold() noexcept:
    settings.is_thrifty = is_on and not is_over
    settings.weighs = settings.is_thrifty or (has_usual_size and not has_only_cpu() and not has_only_host())
    settings.host_below = settings.others_host_below = settings.min_device_size
    if settings.is_thrifty:
        is_waiting = is_for_cpu() and not is_earned(formulas)
        settings.host_below = EVERYTHING if is_waiting else usual_threshold()
        settings.others_host_below = EVERYTHING
    elif settings.weighs and started is not None and not (is_in_debt or is_on_partner):
        settings.host_below = settings.medium_size


cdef Account for_shape(Account account, View view):
    if account.by_shape is None or len(account.by_shape) >= MAX_SHAPES:
        account.by_shape = {}
    return account.by_shape.setdefault((view.code, view.layout.shape), Account(account.compiles))


cdef int begin_operation(Account account, double saving, list views) except -1:
    """Credit an operation, and set the threshold for it. What it calls in its turn is not credited again."""
    global credit, owed, gpu_price, is_in_debt
    cdef View view
    cdef Account own = for_shape(account, views[0]) if account.is_by_shape and views else account
    if not account.has_kernels:
        own = formulas
    if account.has_kernels and is_for_cpu():
        saving = max(saving - VISIT, 0)
    if saving and not account.is_used:
        account.is_used = True
        gpu_price += min(account.compiles, UNEARNED_COMPILES) * COMPILE_GPU
    own.earned += saving
    cdef bint must_earn = is_for_cpu() or account.compiles > UNEARNED_COMPILES
    cdef bint is_due = is_earned(own) or not must_earn
    if saving or settings.is_thrifty:
        debit((OPERATION if is_due else 0) - saving)
    if started is None and is_due and credit >= (START_CPU if is_for_cpu() else gpu_price):
        if is_worker_process():
            credit = 0
        else:
            resolve(default_home())
    if started is not None and is_in_debt and credit >= owed:
        owed, is_in_debt = min(2 * owed, MOST_OWED), False
    if started is not None and not is_in_debt:
        credit = min(credit, MOST_CREDIT)
    set_threshold()
    if must_earn and settings.is_thrifty:
        settings.host_below = usual_threshold() if is_earned(own) else EVERYTHING
        for view in views if views and not is_earned(own) and started is not None else ():
            try_to_host(view.storage)
    settings.weighs = False
    return 0


cdef void end_operation() noexcept:
    set_threshold()


cdef void debit(double time) noexcept:
    global credit, is_in_debt
    credit = max(credit - time, 0)
    if credit == 0 and not is_in_debt:
        is_in_debt = True
        if settings.weighs:
            set_threshold()


cdef void note_wait() noexcept:
    """An operation needs its result on the host at once. On a GPU, `note_transfer` hears of that."""
    if started is None or is_for_cpu():
        debit(WAIT)


cdef inline bint is_using_gpu() noexcept:
    return started is not None and not is_for_cpu() and is_main_thread()


def note_transfer(bint waits):
    """Values are being copied to or from a device."""
    if is_using_gpu():
        debit(WAIT if waits else TRANSFER)


cdef void note_small_work() noexcept:
    """Small work is staying on a device. About every other such operation takes a launch."""
    if is_using_gpu():
        debit(LAUNCH / 2)


cdef void note_write(double share) noexcept:
    """An array is being written to, which takes this share of a launch, on average."""
    if not is_for_cpu() or is_earned(formulas):
        debit(LAUNCH * share)


def weighed(Account account not None, double saving, list views, function, *args):
    """Credit an operation on these views, and call the function that may run it in kernels."""
    if not (settings.is_thrifty and is_weighing()):
        return function(*args)
    try:
        begin_operation(account, saving, views)
        views = None
        return function(*args)
    finally:
        end_operation()


def begin():
    """The drop-in has been imported. Returns whether thrift is on."""
    global is_on
    is_on = not any(os.environ.get(f"GPUTENSOR_{name}") for name in ENDING_SETTINGS)
    set_threshold()
    return settings.is_thrifty


def end():
    """The program has asked for the device."""
    global credit, is_in_debt, is_over
    if settings.is_thrifty:
        credit, is_in_debt = 0, True
    is_over = True
    set_threshold()


def is_in_force():
    """Whether the program gets the device only as far as its work pays for that."""
    return settings.is_thrifty


def note_start(Backend backend not None):
    """A device has been looked for, and this is what was found."""
    global started, is_in_debt
    if started is None:
        started, is_in_debt = backend, not settings.is_thrifty
        set_threshold()


def _follow_settings():
    global has_usual_size
    has_usual_size = type(config.min_device_size) is DefaultSize
    set_threshold()


follow(_follow_settings)
