"""Walks over the graph of pending values. None recurses, and none lets another thread run."""

from gputensor.engine.storage cimport PENDING, View, books

# Each walk marks the storages that it has come to with a number of its own.
cdef unsigned long long latest_walk = 0


cpdef list live():
    """The pending storages that something holds, oldest first."""
    cdef list storages = []
    cdef void *each = books.oldest
    while each != NULL:
        storages.append(<object>each)
        each = (<TensorStorage>each).newer
    return storages


cdef inline int visit(object operands, list found, unsigned long long walk) except -1:
    for operand in operands:
        if type(operand) is View and (<View>operand).storage.visit != walk:
            (<View>operand).storage.visit = walk
            found.append((<View>operand).storage)
    return 0


cdef list reach(object operands):
    """Every storage that these operands read, pending or not, directly or not."""
    global latest_walk
    cdef list found = []
    cdef Py_ssize_t done = 0
    cdef TensorStorage storage
    latest_walk += 1
    visit(operands, found, latest_walk)
    while done < len(found):
        storage = <TensorStorage>found[done]
        if storage.state == PENDING:
            visit(storage.node.inputs, found, latest_walk)
        done += 1
    return found


cdef list live_readers(TensorStorage target):
    """The live pending storages that read `target`, directly or not, oldest first."""
    global latest_walk
    cdef list readers = [], stack = []
    cdef TensorStorage candidate, storage, source
    cdef bint is_waiting
    if not target.has_readers:
        return readers
    candidates = live()
    latest_walk += 1
    target.visit, target.verdict = latest_walk, True
    for candidate in candidates:
        # Each storage gets one verdict: after its inputs have theirs, or as soon as one reads the target.
        stack.append(candidate)
        while stack:
            storage = <TensorStorage>stack[-1]
            if storage.visit != latest_walk:
                storage.verdict = is_waiting = False
                for operand in storage.node.inputs:
                    if type(operand) is View:
                        source = (<View>operand).storage
                        if source.visit == latest_walk:
                            storage.verdict |= source.verdict
                        elif source.state == PENDING and not (storage.verdict or is_waiting):
                            stack.append(source)
                            is_waiting = True
                if is_waiting:
                    continue
                storage.visit = latest_walk
            stack.pop()
        if candidate.verdict and candidate is not target:
            readers.append(candidate)
    return readers
