"""The state of a TensorBuffer, and the attributes that describe it.

A handle is a view, spread out in its own fields, that holds its storage (see `storage`). A view of another
array keeps that as its `base`. A scalar from host memory is *inline*: it has only its value and its home.

TensorBuffer is a Python subclass, and Python's general way to make and free its instances would take longer
than NumPy takes over `a[3]`. So `register` gives it a list of spare instances, and keeps them from the
garbage collector. That is safe, since nothing that an array refers to refers back to it.
"""

cimport cython
from cpython.object cimport PyObject

from gputensor.engine.dtypes cimport DTYPES, copy_element, make_scalar
from gputensor.engine.evaluate cimport fetch
from gputensor.engine.graph cimport copy
from gputensor.engine.layout cimport NO_AXES
from gputensor.engine.liveness cimport claim
from gputensor.engine.settings cimport gives_numpy_scalars, settings
from gputensor.engine.storage cimport (
    FREED,
    PENDING,
    as_ndarray,
    books,
    is_tracked,
    memory_of,
    new_view,
    on_host,
    recordings,
)
from gputensor.engine.trace cimport spoil_trace

from gputensor.engine import hooks, recording


cdef extern from *:
    """
    typedef void (*Destructor)(PyObject *);
    #define DESTRUCTOR(type) (((PyTypeObject *)(type))->tp_dealloc)
    #define SET_DESTRUCTOR(type, function) (DESTRUCTOR(type) = (function))
    #define IS_HEAP_TYPE(type) PyType_HasFeature((PyTypeObject *)(type), Py_TPFLAGS_HEAPTYPE)
    #define HAS_WEAK_REFERENCES(o) (*(PyObject **)((char *)(o) + Py_TYPE(o)->tp_weaklistoffset) != NULL)
    #define TYPE_OF(o) ((PyObject *)Py_TYPE(o))
    #define NEW_INSTANCE(type, base, arguments) (((PyTypeObject *)(base))->tp_new(type, arguments, NULL))
    #define INHERIT_OPERATORS(type, base) (*(type)->tp_as_number = *((PyTypeObject *)(base))->tp_as_number)
    """
    void INHERIT_OPERATORS(PyTypeObject *kind, void *base)
    ctypedef void (*Destructor)(PyObject *) noexcept
    Destructor DESTRUCTOR(void *kind)
    void SET_DESTRUCTOR(void *kind, Destructor function)
    bint IS_HEAP_TYPE(void *kind)
    bint HAS_WEAK_REFERENCES(PyObject *instance)
    PyObject *TYPE_OF(PyObject *instance)
    object NEW_INSTANCE(PyTypeObject *kind, void *base, tuple arguments)
    object PyObject_Init(PyObject *instance, PyTypeObject *kind)
    void PyObject_GC_UnTrack(void *instance)
    void PyObject_ClearWeakRefs(PyObject *instance)
    void Py_SET_REFCNT(PyObject *instance, Py_ssize_t count)
    void release "Py_DECREF"(PyObject *instance)
    const bint CYTHON_USE_FREELISTS  # off under the sanitizers, since spares hide a use after free


cdef enum:
    MAX_SPARES = 128

cdef PyObject *spares[MAX_SPARES]
cdef int spare_count = 0
cdef Py_ssize_t latest_id = 0
cdef object registered = None


@cython.nonecheck(False)
cdef void dispose(PyObject *instance) noexcept:
    """The destructor of TensorBuffer."""
    global spare_count
    cdef PyObject *kind = TYPE_OF(instance)
    PyObject_GC_UnTrack(instance)
    if HAS_WEAK_REFERENCES(instance):
        PyObject_ClearWeakRefs(instance)
    Py_SET_REFCNT(instance, 1)  # so that the lines below do not free it again
    if (<Handle>instance).stored is not None:
        (<Handle>instance).stored.let_go()
        (<Handle>instance).stored = (<Handle>instance).cached = (<Handle>instance).parent = None
    (<Handle>instance).extras = None
    Py_SET_REFCNT(instance, 0)
    if CYTHON_USE_FREELISTS and kind == <PyObject *>array_type and spare_count < MAX_SPARES:
        spares[spare_count] = instance
        spare_count += 1
    else:
        DESTRUCTOR(<void *>Handle)(instance)
        if IS_HEAP_TYPE(<void *>Handle):  # whose destructor has released the instance's type
            return
    release(kind)


def register(type kind not None):
    """Make this the type of every array that the engine makes."""
    global array_type, registered
    if registered is not None or not issubclass(kind, Handle) or kind.__basicsize__ != Handle.__basicsize__:
        raise TypeError("one subclass of Handle, with no attributes of its own, can be registered")
    if kind.__dictoffset__:
        raise TypeError(f"{kind.__name__} and each of its bases needs `__slots__ = ()`")
    registered, array_type = kind, <PyTypeObject *>kind
    SET_DESTRUCTOR(array_type, dispose)
    # Python would reach the compiled operators by name. The class must not define any of its own.
    compiled = [base for base in kind.__mro__ if "__add__" in vars(base)][0]
    INHERIT_OPERATORS(array_type, <void *>compiled)


cdef inline Handle blank():
    global spare_count
    books.activity += 1
    if spare_count:
        spare_count -= 1
        return <Handle>PyObject_Init(spares[spare_count], array_type)
    if array_type == NULL:
        raise TypeError("no type of array has been registered")
    made = NEW_INSTANCE(array_type, <void *>Handle, ())
    PyObject_GC_UnTrack(<void *>made)
    return <Handle>made


@cython.nonecheck(False)
cdef inline Handle holding(TensorStorage storage, object dtype, int code, Layout layout, Py_ssize_t offset):
    cdef Handle array = blank()
    array.stored, array.kind, array.code = storage, dtype, code
    array.arrangement, array.start = layout, offset
    array.marks = WRITEABLE
    storage.hold()
    return array


cdef Handle owning(View view):
    """The array that owns a new storage."""
    cdef TensorStorage storage = view.storage
    cdef Handle array = holding(storage, view.dtype, view.code, view.layout, view.offset)
    array.cached = view
    if storage.state == PENDING:
        claim(storage)
    if storage.tape is not None:
        storage.tape.owned_by(array, view)
    return array


def own(View view not None):
    """The array that owns a new storage."""
    return owning(view)


@cython.nonecheck(False)
cdef Handle deriving(Handle array, Layout layout, Py_ssize_t offset):
    """A view of an array that is no scalar."""
    if array.stored.state == FREED:
        memory_of(array.stored)
    cdef Handle part = holding(array.stored, array.kind, array.code, layout, offset)
    part.parent = array if array.parent is None else array.parent
    cdef bint same_rank = layout.ndim == array.arrangement.ndim
    part.marks = array.marks & (WRITEABLE | DROP_IN | CHANNELS_LAST * same_rank)
    return part


cdef Handle in_host_memory(Layout layout, object dtype, int code, object home):
    """A new array in a gapless layout, with undefined contents."""
    return holding(on_host(layout.size, dtype, code, home), dtype, code, layout, 0)


@cython.nonecheck(False)
@cython.boundscheck(False)
cdef object scalar_at(const void *data, int code, object home):
    """An element in host memory as a result: NumPy's scalar, or ours."""
    if settings.numpy_scalars and gives_numpy_scalars():
        return make_scalar(data, code)
    cdef Handle scalar = blank()
    scalar.kind, scalar.code, scalar.arrangement, scalar.start = DTYPES[code], code, NO_AXES, 0
    scalar.marks, scalar.home = SCALAR | INLINE, home
    copy_element(<char *>&scalar.value, <const char *>data, ITEM_SIZES[code])
    if recordings:  # it must count as made in the block
        give_storage(scalar)
    return scalar


cdef int give_storage(Handle scalar) except -1:
    cdef TensorStorage storage = on_host(1, scalar.kind, scalar.code, scalar.home)
    copy_element(storage.block.data, <char *>&scalar.value, ITEM_SIZES[scalar.code])
    if scalar.marks & INLINE:  # else another thread was first
        storage.hold()
        scalar.stored = storage
        scalar.marks &= ~INLINE
    return 0


cdef View stored_view(Handle array):
    if array.cached is None:
        if array.marks & INLINE and recordings:
            with recording.acting_for(None):
                give_storage(array)
        elif array.marks & INLINE:
            give_storage(array)
        array.cached = new_view(array.stored, array.kind, array.code, array.arrangement, array.start)
    return array.cached


cdef View view_of(Handle array):
    """Its view, for an operation. While any thread records, its storage is first got ready for this one."""
    cdef View view = stored_view(array)
    if recordings:
        hooks.capture(view.storage)
    return view


cpdef object scalar_if_0d(Handle result):
    """A new result as NumPy would return it: without axes, it is a scalar."""
    if result.arrangement.ndim:
        return result
    cdef View view = view_of(result)
    if gives_numpy_scalars() and not is_tracked(view.storage):
        return fetch(view)[()]
    if result.parent is not None:
        result = owning(copy(view))
    result.marks = result.marks & ~WRITEABLE | SCALAR
    return result


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Extras:
    """What few arrays have: a label, an id, a gradient, and a scalar's value once it has been read."""


cdef Extras extras_of(Handle array):
    if array.extras is None:
        array.extras = Extras.__new__(Extras)
    return array.extras


cdef inline void mark(Handle array, int bit, bint value) noexcept:
    array.marks = array.marks | bit if value else array.marks & ~bit


@cython.no_gc
cdef class Handle:
    """What every part of TensorBuffer builds on."""

    def __cinit__(self):
        self.kind, self.arrangement, self.marks = DTYPES[0], NO_AXES, SCALAR | INLINE

    def __dealloc__(self):
        if self.stored is not None:
            self.stored.let_go()

    @property
    def _view(self):
        return view_of(self)

    @property
    def _stored_view(self):
        """Its view, with no effect on a recording."""
        return stored_view(self)

    def _rebind(self, View view not None):
        """Change its view."""
        cdef TensorStorage old = self.stored
        spoil_trace()
        view.storage.hold()
        self.stored, self.kind, self.code = view.storage, view.dtype, view.code
        self.arrangement, self.start, self.cached = view.layout, view.offset, view
        self.marks &= ~INLINE
        if old is not None:
            old.let_go()
        claim(view.storage)

    def _adopt(self, View view not None):
        """Become an ordinary array over a storage that already exists."""
        self._rebind(view)
        self.marks, self.parent, self.extras = WRITEABLE | BORROWED, None, None

    def _derive(self, View view not None):
        """An array over another view of this one's storage. As in NumPy, a scalar's views are copies."""
        if self.marks & SCALAR:
            return owning(copy(view))
        if view.storage.state == FREED:
            memory_of(view.storage)
        cdef Handle part = holding(view.storage, view.dtype, view.code, view.layout, view.offset)
        part.cached, part.parent = view, self if self.parent is None else self.parent
        cdef bint same_rank = view.layout.ndim == self.arrangement.ndim
        part.marks = self.marks & (WRITEABLE | DROP_IN | CHANNELS_LAST * same_rank)
        return part

    def _frozen(self):
        """Turn a new 0-d array into a scalar."""
        if self.arrangement.ndim:
            raise ValueError("only a 0-d array can become a scalar")
        self.marks = self.marks & ~WRITEABLE | SCALAR
        return self

    def _named_after(self, Handle source not None):
        """Give a new copy of `source` that array's label and layout, and make it a scalar if that is one."""
        if source.extras is not None and source.extras.label is not None:
            self.label = source.extras.label
        mark(self, CHANNELS_LAST, source.marks & CHANNELS_LAST)
        mark(self, DROP_IN, source.marks & DROP_IN)
        return self._frozen() if source.marks & SCALAR else self

    def _host_copy(self):
        """NumPy's own scalar, or an ndarray of its own, for values at hand in host memory. Else None."""
        cdef char *data = NULL if recordings else readable(self)
        if data == NULL:
            return None
        if self.marks & SCALAR:
            return make_scalar(data, self.code)
        array = <object>as_ndarray(
            self.stored.block, self.kind, self.code, self.arrangement, self.start, False
        )
        return array.copy("K") if self.arrangement.size <= self.stored.size else None

    @property
    def _writeable(self):
        return self.marks & WRITEABLE != 0

    @_writeable.setter
    def _writeable(self, bint value):
        mark(self, WRITEABLE, value and not self.marks & SCALAR)

    @property
    def _scalar(self):
        return self.marks & SCALAR != 0

    @property
    def _is_drop_in(self):
        return self.marks & DROP_IN != 0

    @property
    def _axis_layout(self):
        return "NHWC" if self.marks & CHANNELS_LAST else "NCHW"

    @_axis_layout.setter
    def _axis_layout(self, name):
        mark(self, CHANNELS_LAST, name == "NHWC")

    @property
    def _is_detached_input(self):
        return self.marks & DETACHED_INPUT != 0

    @_is_detached_input.setter
    def _is_detached_input(self, bint value):
        mark(self, DETACHED_INPUT, value)

    @property
    def _known(self):
        """A scalar's value, once it has been read from a device."""
        spoil_trace()
        return None if self.extras is None else self.extras.known

    @_known.setter
    def _known(self, value):
        extras_of(self).known = value

    @property
    def _stored_grad(self):
        """`_grad`, with no effect on a recording."""
        return None if self.extras is None else self.extras.gradient

    @property
    def _grad(self):
        """On the array that owns a storage: the gradient of all of that, laid out in the same way."""
        if recordings:
            hooks.reading_gradient(self)
        return None if self.extras is None else self.extras.gradient

    @_grad.setter
    def _grad(self, gradient):
        if recordings:
            hooks.setting_gradient(self, gradient)
        extras_of(self).gradient = gradient

    @property
    def ndim(self):
        return self.arrangement.ndim

    @property
    def size(self):
        return self.arrangement.size

    @property
    def itemsize(self):
        return ITEM_SIZES[self.code]

    @property
    def nbytes(self):
        return int(self.arrangement.size) * int(ITEM_SIZES[self.code])

    @property
    def strides(self):
        """The strides in bytes, as in NumPy."""
        return tuple([stride * ITEM_SIZES[self.code] for stride in self.arrangement.strides])

    @property
    def element_strides(self):
        return self.arrangement.strides

    @property
    def storage_offset(self):
        """How many elements into its storage the first element lies."""
        return self.start

    @property
    def is_contiguous(self):
        """Whether it is in C order, with no gaps."""
        return self.arrangement.contiguous

    @property
    def is_viewable(self):
        """Whether it covers one gapless run of its storage, in any order."""
        return self.arrangement.dense

    @property
    def base(self):
        return self.parent

    @property
    def owns_buffer(self):
        """False for a view."""
        return self.parent is None and not self.marks & BORROWED

    @property
    def id(self):
        """A number that no other array in this process has had."""
        global latest_id
        cdef Extras extras = extras_of(self)
        if not extras.id:
            latest_id += 1
            extras.id = latest_id
        return extras.id

    def _take_id(self, Py_ssize_t number):
        """Stand for an array that has died."""
        extras_of(self).id = number

    @property
    def label(self):
        """A name of the user's choosing. Copies made by `clone`, `copy.copy` and pickle keep it."""
        return None if self.extras is None else self.extras.label

    @label.setter
    def label(self, label):
        if isinstance(label, Handle):
            raise TypeError("a label is a name for an array, such as a string, and cannot be an array")
        extras_of(self).label = label
        if self.stored is not None and self.stored.tape is not None and self.stored.tape.step is not None:
            if stored_view(self).covers_storage:
                self.stored.tape.step.label = label  # the graph outlives the array

    @property
    def shape(self):
        return self.arrangement.shape if self.arrangement._shape is None else self.arrangement._shape

    @shape.setter
    def shape(self, shape):
        self._set_shape(shape)

    @property
    def dtype(self):
        return self.kind

    @dtype.setter
    def dtype(self, dtype):
        self._set_dtype(dtype)
