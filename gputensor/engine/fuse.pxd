from gputensor.engine.formula cimport Formula
from gputensor.engine.layout cimport Layout
from gputensor.engine.storage cimport Backend, Node, View


cdef struct Rows:
    # The geometry of a reduction of the last axes: how many rows, their length, and how many lie interleaved.
    Py_ssize_t count, length, interleaved


cdef enum:
    # Each reduction in a kernel is another pass over the row.
    MAX_ROW_REDUCTIONS = 4
    # Each result of a kernel is another stream of writes, and more registers.
    MAX_RESULTS = 4


cdef Rows row_geometry(Layout layout, int row_rank) noexcept
cdef tuple seen_through(View view, Node node)
cdef Formula fuse_values(Backend backend, Layout shape, list values, list dtypes, list outputs, bint rows,
                         list blockers)
cdef Formula fuse_reductions(Backend backend, list outputs, bint rows, list blockers)
