"""Running a primitive that is not recorded, such as an FFT or a sort."""

cimport cython

from gputensor.engine.evaluate cimport compute, formula_of, snapshot
from gputensor.engine.formula cimport Formula, reading
from gputensor.engine.layout cimport MAX_AXES, Layout, as_shape_layout, gapless, packed, read_order
from gputensor.engine.lock cimport engine_lock
from gputensor.engine.placement cimport allocated, home_among, is_across, may_move_to, to_device
from gputensor.engine.residence cimport to_host, with_gaps
from gputensor.engine.route cimport choose, host_backend, localize
from gputensor.engine.storage cimport SHARED, Backend, TensorStorage, View, host_device
from gputensor.engine.trace cimport spoil_trace
from gputensor.engine.write cimport prepare_write, write_back

from gputensor.core.errors import ReplayError


cdef inline int refuse_tracked(View view) except -1:
    if view.storage.tape is not None:
        view.storage.tape.refuse("an operation with no gradient rule")  # one with a rule runs untracked
    return 0


@cython.final
cdef class Work:
    """Chooses the back end for some operands and `size` results, and holds the lock while they are used.

        with Work(view, size=n) as work:
            result = work.empty(shape, dtype)
            primitive(work.backend, work.fused(view), result)

    Its methods take the operands, or other views of their storages. Read nothing back inside the block.
    `dtype` is one that the primitive works in, if no operand need have it. `writes` is an operand that the
    primitive will change.
    """

    cdef readonly Backend backend
    cdef tuple operands
    cdef Py_ssize_t size
    cdef object home, dtype
    cdef View writes
    cdef list written, copies

    def __cinit__(self, *operands, size=0, home=host_device, dtype=None, View writes=None):
        self.operands, self.size, self.home, self.dtype, self.writes = operands, size, home, dtype, writes
        self.written, self.copies = [], []

    def __enter__(self):
        spoil_trace()
        self.backend = choose(self.operands, self.size, self.home, self.dtype, self.writes)
        self.home = home_among(self.operands, self.home)
        engine_lock.take()
        try:
            # Until the target is on the device, another thread can pin it to the host.
            if self.writes is not None and self.writes.storage.backend is None:
                if not may_move_to(self.writes.storage, self.backend):
                    self.backend = host_backend()
                elif self.backend.device is not host_device:
                    to_device(self.writes, self.backend)
            elif self.writes is not None and is_across(self.writes.storage, self.backend):
                self.backend = host_backend()
        except BaseException:
            engine_lock.give()
            raise
        return self

    def __exit__(self, kind, error, traceback):
        try:
            for target, copy in self.copies if kind is None else ():
                write_back(target, copy)
        finally:
            engine_lock.__exit__()

    cdef View local(self, View view):
        refuse_tracked(view)
        return localize(view, self.backend)

    cdef bint is_written(self, TensorStorage storage) except -1:
        cdef TensorStorage each
        for each in self.written:
            # Two shared storages may be over one memory.
            if each is storage or (each.pins[<int>SHARED] and storage.pins[<int>SHARED]):
                return True
        return False

    def empty(self, shape, dtype, order=None):
        """A result of a shape, or of that of a layout, with undefined contents.

        Its axes are stored in `order`, by default C order.
        """
        cdef Layout layout = packed(shape) if type(shape) is Layout else as_shape_layout(shape)
        cdef int axes[MAX_AXES]
        if order:
            read_order(order, layout.ndim, axes)
            layout = gapless(layout.ndim, layout.lengths, axes)
        return allocated(layout, dtype, self.backend, self.home)

    def target(self, View view not None):
        """An operand that the primitive will change.

        Ask for it first: inputs in its storage are then copied.
        """
        refuse_tracked(view)
        if is_across(view.storage, self.backend) and may_move_to(view.storage, self.backend):
            to_host(view.storage)
        if self.backend.device is not host_device and localize(view, self.backend) is not view:
            raise ReplayError("a kernel cannot write to a host array that a CommandBuffer is recording.")
        prepare_write(view.storage, None)
        compute(view.storage)
        self.written.append(view.storage)
        if self.backend.device is host_device and view.storage.backend is not None:
            self.copies.append((view, with_gaps(view)))
            return self.copies[-1][1]
        return view

    def fused(self, View view not None, bint absorbs=True):
        """An input as a formula, for a kernel that `absorbs` pending values as it loads them."""
        cdef View leaf
        if not absorbs:
            return reading(self.computed(view))
        view = self.local(view)
        cdef Formula formula = formula_of(view, self.backend)
        for leaf in formula.leaves if self.written else ():
            if self.is_written(leaf.storage):
                return reading(snapshot(view, self.backend))
        return formula

    cpdef View computed(self, View view):
        """An input in memory, with whatever strides it has."""
        view = self.local(<View?>view)
        compute(view.storage)
        return snapshot(view, self.backend) if self.is_written(view.storage) else view

    def contiguous(self, View view not None):
        """An input in memory, in C order."""
        return self.computed(view) if view.layout.contiguous else snapshot(self.local(view), self.backend)
