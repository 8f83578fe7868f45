"""Batches: operations on host memory that wait, so that they can run together and on several cores.

A batch needs no driver and no compiling. Its steps are NumPy's own inner loops, so the bits are NumPy's.

1. An operation of the main thread joins the batch, and its result gets memory that is not written yet. The
   storages that it uses become *members*, in the state BATCHED.
2. The batch runs as soon as anything else needs a member's memory. `blocks.h` says how.
3. It also runs before an operation that cannot join: one of another size, or one that meets an element in
   another order than an earlier one does, where either writes. A stencil of a new value is such a case.
4. A result that has died by then is never stored.

Memory that anyone else can reach is never a member: an operation on it runs at once, as a batch of one.
A floating-point warning comes when its batch has run, from `late_warnings`.
"""

cimport cython
cimport numpy as cnp
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.string cimport memcmp, memset

from gputensor.engine.dtypes cimport ITEM_SIZES, copy_element
from gputensor.engine.handle cimport INLINE, Handle
from gputensor.engine.loops cimport loop_between
from gputensor.engine.settings cimport is_main_thread, settings, warning_filters, wants_float_errors
from gputensor.engine.storage cimport BATCHED, ON_HOST, TensorStorage, books, recordings

import os

from gputensor.core.cores import cores_to_use
from gputensor.engine import late_warnings

cnp.import_array()


cdef extern from "blocks.h":
    enum:
        MOST_STEPS, MOST_PLACES, MOST_MEMBERS

    ctypedef struct Place:
        Access access
        int member
        bint is_scratch, is_written
        cnp.npy_uint64 value[2]

    ctypedef struct Step:
        Action action
        int count
        int places[4]
        InnerLoop function
        RowsLoop rows
        void *extra

    ctypedef struct Batch:
        cnp.npy_intp size, row_length
        int step_count, place_count, weight
        Step steps[MOST_STEPS]
        Place places[MOST_PLACES]
        unsigned char errors[MOST_MEMBERS][MOST_STEPS]

    Batch batch
    bint has_scratch(int member)
    void run_batch(int members)
    void share_work(Piece run, cnp.npy_intp pieces, cnp.npy_intp work, int members)
    void dismiss_crew()
    void forget_crew()
    void copy_access(const Access *access, cnp.npy_intp start, cnp.npy_intp count, char *run, bint is_outward)
    void fold_rows(
        InnerLoop function, void *extra, bint from_first, char *rows, cnp.npy_intp count, cnp.npy_intp length,
        char *results, int itemsize,
    )


cdef extern from "planes.h":
    bint sum_planes(
        RowsLoop add, char *source, char *result, cnp.npy_intp outer, cnp.npy_intp count, cnp.npy_intp inner,
        int itemsize, int members,
    )


cdef extern from "Python.h":
    ctypedef struct PyFrameObject
    PyFrameObject *PyEval_GetFrame()
    void *PyFrame_GetCode(PyFrameObject *frame)
    int PyFrame_GetLasti(PyFrameObject *frame)
    int Py_AddPendingCall(int (*function)(void *) except -1, void *argument)


cdef enum:
    # The most steps, and places, that one job can add: for each operand a copy and a cast.
    STEPS_OF_A_JOB = 9
    PLACES_OF_A_JOB = 12
    # Rows shorter than this are packed together first, so that a loop is not called for each.
    SHORT_ROW = 24
    # A batch holds the GIL, so it runs once it has this much work, in additions. That is about 20 ms.
    MOST_WORK = 1 << 28
    # A larger operation is left to NumPy's loop, which lets other threads run.
    LARGEST = 1 << 26
    # The elements that must be worked on under the same warning filters before any work waits.
    SETTLING = 1 << 20
    # Warnings beyond this many, that are all still to be given, are dropped.
    MOST_WARNINGS = 32


cdef struct Origin:
    # The code and the instruction that asked for a step, and the errors that NumPy would have warned of.
    void *code
    const char *name
    int instruction, errors

# The batch keeps a member alive, unless it was made for one of its results. Such a one is NULL once it has
# died.
cdef void *members[MOST_PLACES]
cdef Origin origins[MOST_STEPS]
cdef Origin warnings_due[MOST_WARNINGS]
cdef int member_count = 0, warning_count = 0, crew_size = 0
cdef bint is_warning_due = False
cdef object filters = None
cdef Py_ssize_t settled = 0


cdef bint may_batch(Py_ssize_t size) except -1:
    """Whether an operation of this size may wait.

    `catch_warnings` makes a new list of filters. Short work under one runs at once, and so warns at once.
    """
    global filters, settled, crew_size
    if not LEAST_BATCHED <= size <= LARGEST or not is_main_thread() or recordings or wants_float_errors():
        return False
    if settings.warned_errors < 0:
        return False
    if (current := warning_filters()) is not filters:
        finish()
        filters, settled = current, 0
    if settled < SETTLING:
        settled += size
        return False
    if not crew_size:
        crew_size = min(cores_to_use(), MOST_MEMBERS)
        return False  # since other threads may have run
    return has_scratch(0)


@cython.nonecheck(False)
cdef bint describe(
    Access *access, Operand *operand, Layout shape, const int *order, const Py_ssize_t *shifts
) noexcept:
    """Find how an operand is met by a walk over `shape`, whose axes go in `order`. `shifts` may be NULL.

    Returns False if that takes too many axes.
    """
    cdef int place, axis, own, rank = 0
    cdef cnp.npy_intp length, step, shift
    memset(access, 0, sizeof(Access))
    access.data, access.itemsize = operand.data, ITEM_SIZES[operand.kind]
    for place in range(shape.ndim):
        axis = place if order == NULL else order[place]
        if (length := shape.lengths[axis]) == 1:
            continue
        own, step = axis - shape.ndim + (<Layout>operand.layout).ndim, 0
        if own >= 0 and (<Layout>operand.layout).lengths[own] != 1:
            step = (<Layout>operand.layout).steps[own] * access.itemsize
        shift = 0 if shifts == NULL else shifts[axis]
        if rank and access.steps[rank - 1] == step * length and not shift:
            rank -= 1
            shift, length = access.shifts[rank] * length, access.lengths[rank] * length
        elif rank == ACCESS_RANK:
            return False
        access.lengths[rank], access.steps[rank], access.shifts[rank] = length, step, shift
        access.is_shifted |= shift != 0
        rank += 1
    access.rank, access.lengths[0] = max(rank, 1), max(access.lengths[0], 1)
    return True


cdef inline bint are_same(Access *a, Access *b) noexcept:
    return a.data == b.data and memcmp(a, b, sizeof(Access)) == 0


cdef inline bint is_gapless(Access *access) noexcept:
    return access.rank == 1 and access.steps[0] == access.itemsize and not access.is_shifted


cdef inline void find_ends(Access *access, char **low, char **high) noexcept:
    cdef int axis
    low[0], high[0] = access.data, access.data + access.itemsize
    for axis in range(access.rank):
        (low if access.steps[axis] < 0 else high)[0] += (access.lengths[axis] - 1) * access.steps[axis]


cdef bint clash(Access *a, Access *b) noexcept:
    """Whether two accesses may meet the same memory at different points of their walks."""
    cdef char *ends[4]
    cdef cnp.npy_intp apart, step = a.steps[0]
    if are_same(a, b):
        return False
    find_ends(a, &ends[0], &ends[1])
    find_ends(b, &ends[2], &ends[3])
    if ends[1] <= ends[2] or ends[3] <= ends[0]:
        return False
    if a.rank == b.rank == 1 and step == b.steps[0] > 0:  # such as two channels of one image
        apart = ((b.data - a.data) % step + step) % step
        return not a.itemsize <= apart <= step - b.itemsize
    return True


@cython.nonecheck(False)
cdef inline void *storage_of(Operand *operand) noexcept:
    if operand.array == NULL or (<Handle>operand.array).marks & INLINE:
        return NULL
    return <void *>(<Handle>operand.array).stored


@cython.nonecheck(False)
cdef inline int number_of(void *storage) noexcept:
    """A storage's number among the members, or -1."""
    if storage == NULL or (<TensorStorage>storage).state != BATCHED:
        return -1
    return (<TensorStorage>storage).seat - members


cdef bint must_wait(Job *job) noexcept:
    """Whether a job cannot join the batch as it is."""
    cdef int k, number, member
    cdef Place *place
    if batch.size != job.size or batch.size * batch.weight > MOST_WORK:
        return True
    if batch.step_count > MOST_STEPS - STEPS_OF_A_JOB or batch.place_count > MOST_PLACES - PLACES_OF_A_JOB:
        return True
    if job.action != APPLY_LOOP and batch.row_length not in (0, job.accesses[1].lengths[1]):
        return True
    for k in range(job.count):
        member = number_of(storage_of(job.operands[k]))
        for number in range(0 if member < 0 else batch.place_count):
            place = &batch.places[number]
            if place.member == member and (place.is_written or k == job.count - 1):
                # A reduction's result repeats along each row, and is complete only at the end.
                if place.access.rank == 2 and not place.access.steps[1]:
                    return True
                if clash(&place.access, &job.accesses[k]):
                    return True
    return False


cdef int new_place(Access *access, int member) noexcept:
    cdef Place *place = &batch.places[batch.place_count]
    place.access, place.member, place.is_scratch, place.is_written = access[0], member, False, False
    batch.place_count += 1
    return batch.place_count - 1


cdef int scratch_place(int code) noexcept:
    cdef Access access
    memset(&access, 0, sizeof(Access))
    access.rank, access.itemsize = 1, ITEM_SIZES[code]
    access.lengths[0], access.steps[0] = batch.size, access.itemsize
    cdef int number = new_place(&access, -1)
    batch.places[number].is_scratch = True
    return number


@cython.nonecheck(False)
cdef int place_of(Operand *operand, Access *access, bint is_new, bint waits) noexcept:
    """An operand's place. If the batch `waits`, its storage becomes a member."""
    global member_count
    cdef void *storage = storage_of(operand)
    cdef int number, member = number_of(storage)
    if member >= 0:
        for number in range(batch.place_count - 1, -1, -1):
            if batch.places[number].member == member and are_same(&batch.places[number].access, access):
                return number
    elif access.rank == 1 and not access.steps[0]:
        number = new_place(access, -1)
        batch.places[number].access.data = <char *>batch.places[number].value
        copy_element(<char *>batch.places[number].value, access.data, access.itemsize)
        return number
    elif waits:
        member, member_count = member_count, member_count + 1
        members[member], (<TensorStorage>storage).is_kept_by_batch = storage, not is_new
        (<TensorStorage>storage).state, (<TensorStorage>storage).seat = BATCHED, &members[member]
        if not is_new:
            Py_INCREF(<object>storage)
    return new_place(access, member)


cdef Step *add_step(Action action, int source, int target) noexcept:
    cdef Step *step = &batch.steps[batch.step_count]
    step.action, step.count, step.places[0], step.places[1] = action, 2, source, target
    step.function = step.rows = step.extra = NULL
    origins[batch.step_count].code = NULL
    batch.step_count, batch.weight = batch.step_count + 1, batch.weight + 1
    return step


cdef bint is_direct(Access *access) noexcept:
    """Whether a loop can walk an access as it is. The first with two axes sets the length of the rows."""
    if access.is_shifted or access.rank > 2 or (access.rank == 2 and access.lengths[1] < SHORT_ROW):
        return False
    if access.rank == 2 and not batch.row_length:
        batch.row_length = access.lengths[1]
    return access.rank == 1 or access.lengths[1] == batch.row_length


cdef int prepared(int number, int code, int wanted, int target) noexcept:
    """A place's values where a loop can read them, as the dtype `wanted`.

    If that takes a step, and `target` is not -1, they go to that place, which is gapless.
    """
    cdef Access *access = &batch.places[number].access
    cdef int made
    if not is_direct(access):
        made = target if code == wanted and target >= 0 else scratch_place(code)
        add_step(PACK, number, made)
        number = made
    if code == wanted:
        return number
    made = target if target >= 0 else scratch_place(wanted)
    add_step(APPLY_LOOP, number, made).function = loop_between(code, wanted)
    return made


cdef void add_steps(Job *job, bint waits, Origin *origin) noexcept:
    cdef int k, last = job.count - 1, code = job.codes[last]
    cdef int places[4]
    cdef Step *step
    for k in range(job.count):
        places[k] = place_of(job.operands[k], &job.accesses[k], k == last and job.is_new, waits)
    cdef int target = places[last]
    cdef bint is_copy = job.function == NULL and job.rows == NULL
    batch.size, batch.places[target].is_written = job.size, True
    if job.action != APPLY_LOOP:
        batch.row_length = job.accesses[last].lengths[1]
    elif code != job.operands[last].kind or not is_direct(&job.accesses[last]):
        places[last] = scratch_place(code)
    cdef int kind = job.operands[0].kind, straight_to = -1
    if is_copy and kind == code and is_gapless(&batch.places[places[last]].access):
        straight_to = places[last]
    for k in range(last):
        kind = job.operands[k].kind
        places[k] = prepared(places[k], kind, kind if is_copy else job.codes[k], straight_to)
    if places[0] != straight_to:
        step = add_step(job.action, 0, 0)
        step.function = loop_between(job.operands[0].kind, code) if is_copy else job.function
        step.rows, step.extra, step.count, step.places = job.rows, job.extra, job.count, places
        batch.weight += job.weight - 1
    origins[batch.step_count - 1], origin.code = origin[0], NULL
    if code != job.operands[last].kind:
        straight_to = target if is_gapless(&job.accesses[last]) else -1
        places[last] = prepared(places[last], code, job.operands[last].kind, straight_to)
        # NumPy would give the ufunc's name to the cast's warning too.
        origins[batch.step_count - 1] = origins[batch.step_count - 2]
        if origins[batch.step_count - 1].code != NULL:
            Py_INCREF(<object>origins[batch.step_count - 1].code)
    if places[last] != target:
        add_step(UNPACK, places[last], target)


@cython.nonecheck(False)
cdef bint submit(Job *job) except -1:
    """Add a job that `may_batch` has allowed, and perhaps run it. Returns False if it declines."""
    cdef Origin origin = Origin(NULL, job.name, 0, settings.warned_errors)
    cdef PyFrameObject *frame = NULL if job.name == NULL else PyEval_GetFrame()
    cdef bint waits = True
    cdef int k, last = job.count - 1
    cdef void *storage
    if job.function == NULL and job.operands[0].kind == job.codes[1]:
        if are_same(&job.accesses[0], &job.accesses[1]):
            return True  # a copy onto itself, as after every `x[i:j] += y`
    if not job.is_new:
        for k in range(last):
            if clash(&job.accesses[k], &job.accesses[last]):
                return False
    if batch.step_count and must_wait(job):
        finish()
    for k in range(job.count):
        if (storage := storage_of(job.operands[k])) != NULL and (<TensorStorage>storage).state != BATCHED:
            if (<TensorStorage>storage).state != ON_HOST:
                return False
            if job.accesses[k].rank > 1 or job.accesses[k].steps[0]:
                waits &= (<TensorStorage>storage).is_private()
    if not waits:
        finish()
    if frame != NULL:
        origin.code, origin.instruction = PyFrame_GetCode(frame), PyFrame_GetLasti(frame)
    add_steps(job, waits, &origin)
    if origin.code != NULL:
        Py_DECREF(<object>origin.code)
    if not waits:
        finish()
    return True


cdef void run_alone(Job *job) noexcept:
    """Run a copy to a gapless result, or a fold, at once and apart from the batch."""
    cdef Access *source = &job.accesses[0]
    cdef Access *result = &job.accesses[1]
    if job.action == APPLY_LOOP:
        copy_access(source, 0, job.size, result.data, False)
    else:
        fold_rows(
            job.function, job.extra, job.action == FOLD_FROM_FIRST, source.data, result.lengths[0],
            result.lengths[1], result.data, source.itemsize,
        )


cdef inline int threads() noexcept:
    return crew_size if is_main_thread() else 1


cdef bint add_planes(
    RowsLoop add, char *source, char *result, Py_ssize_t outer, Py_ssize_t count, Py_ssize_t inner,
    int itemsize,
) noexcept:
    """Sum gapless values over the middle of three axes, at once. False means a floating-point error."""
    return sum_planes(add, source, result, outer, count, inner, itemsize, threads())


cdef void share(Piece run, cnp.npy_intp pieces, cnp.npy_intp work) noexcept:
    """Run every piece of some work, which counts additions, at once and with the crew. Keep the GIL."""
    share_work(run, pieces, work, threads())


cdef int give_warnings(void *unused) except -1:
    global warning_count, is_warning_due
    cdef Origin origin
    is_warning_due = False
    while warning_count:
        warning_count, origin = warning_count - 1, warnings_due[0]
        for number in range(warning_count):
            warnings_due[number] = warnings_due[number + 1]
        code = <object>origin.code
        Py_DECREF(code)
        if warning_filters() is filters and not wants_float_errors():
            late_warnings.give(code, origin.instruction, origin.name.decode(), origin.errors)
    return 0


@cython.nonecheck(False)
cdef void finish() noexcept:
    """Run the batch. It holds the GIL, so to other threads that takes no time."""
    global member_count, warning_count, is_warning_due
    cdef void *released[MOST_PLACES + MOST_STEPS]
    cdef int number, count = 0
    cdef Origin *origin
    if not batch.step_count:
        return
    for number in range(batch.place_count):
        if batch.places[number].member >= 0 and members[batch.places[number].member] == NULL:
            batch.places[number].is_scratch = True
    run_batch(crew_size)
    for number in range(batch.step_count):
        origin = &origins[number]
        origin.errors &= batch.errors[0][number]
        batch.errors[0][number] = 0
        if origin.code == NULL:
            continue
        if origin.errors and warning_count < MOST_WARNINGS:
            is_warning_due = is_warning_due or Py_AddPendingCall(give_warnings, NULL) == 0
            warnings_due[warning_count], warning_count = origin[0], warning_count + 1
            continue
        released[count], count = origin.code, count + 1
    for number in range(member_count):
        if members[number] != NULL:
            (<TensorStorage>members[number]).state = ON_HOST
            if (<TensorStorage>members[number]).is_kept_by_batch:
                released[count], count = members[number], count + 1
    batch.step_count = batch.place_count = batch.row_length = batch.weight = member_count = 0
    books.abandoned_in_batch = 0
    books.batches += 1
    for number in range(count):
        Py_DECREF(<object>released[number])


def batches_run():
    """How many batches have run so far."""
    return books.batches


def _before_fork():
    dismiss_crew()


def _in_forked_child():
    global crew_size
    forget_crew()
    crew_size = 0  # so that it decides for itself


books.finish_batch = finish
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)
