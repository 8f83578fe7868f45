"""Computing pending values, and reading values back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.backends import discovery
from gputensor.backends.base import Backend
from gputensor.backends.host import HOST
from gputensor.backends.primitives.compute import compute as run_formula
from gputensor.core import recording
from gputensor.core.dtypes import DOUBLES
from gputensor.core.formula import REDUCE, Formula
from gputensor.core.layout import contiguous
from gputensor.core.node import Node
from gputensor.core.operation import Loop
from gputensor.core.ops import COPY
from gputensor.core.recording import recordings
from gputensor.core.reduction import Reduction
from gputensor.core.storage import TensorStorage, View, alias, host_memory
from gputensor.lazy import deferred, pending
from gputensor.lazy.fusion import Fusion, row_geometry, unfused
from gputensor.lazy.pending import lock

# Each result of a kernel is another stream of writes, and more registers.
MAX_RESULTS = 4
# A strided view is downloaded with its gaps, and picked out on the host, up to this many wasted bytes.
_CHEAP_GAP_BYTES = 1 << 16


def whole(storage: TensorStorage, node: Node) -> View:
    """A pending storage in a node's shape."""
    return View(storage, storage.dtype, node.layout)


def fusable(backend: Backend, node: Node) -> bool:
    """Whether a reduction's kernel can also hold other reductions of the same rows, and their users."""
    if node.op.is_float_product:  # type: ignore[union-attr]
        return False  # a second kernel may correct it
    source = node.inputs[0].layout
    geometry = row_geometry(source, len(source.shape) - len(node.layout.shape))
    return backend.fuses_rows(*geometry, node.op.operand)  # type: ignore[union-attr]


def _fusion(outputs: list[TensorStorage]) -> tuple[Fusion, list[View]]:
    """An attempt at one kernel for these pending storages, and the targets of its results."""
    first, targets = outputs[0], []
    node: Any = first.node
    if type(node.op) is Reduction:
        fusion = Fusion(node.inputs[0].layout.shape, outputs, fusable(first.backend, node))
        fusion.add_reduction(node)
        return fusion, [whole(first, node)]
    fusion = Fusion(node.layout.shape, outputs, True)
    for storage in outputs:
        targets.append(whole(storage, node))
        fusion.add(targets[-1], storage.dtype)
    return fusion, targets


def launch(
    backend: Backend,
    formula: Formula,
    targets: Sequence[View],
    echo: tuple[TensorStorage, Node] | None = None,
) -> None:
    """Run a formula. A pending target gets its memory, and counts as computed only once the launch stands.

    `echo` is another pending storage, and the node that it has from then on.
    """
    before = backend.latest_launch()
    try:
        for view in targets:
            if view.storage.mem is None:
                backend.allocate(view.storage)
        run_formula(backend, formula, targets)
        _mark_computed(targets, echo)
    except BaseException:
        # Its kernel may have overwritten what the others are made from. Only a reduction can take two.
        steps, results = formula.structure.steps, formula.structure.results
        if backend.latest_launch() is not before and (len(targets) > 1 or steps[results[0]][0] != REDUCE):
            _mark_computed(targets, echo)
        for view in targets:
            if view.storage.node is not None:
                view.storage.mem = view.storage.lease = None
        raise


def _mark_computed(targets: Sequence[View], echo: tuple[TensorStorage, Node] | None) -> None:
    for view in targets:
        view.storage.node = None
    if echo:
        echo[0].node = echo[1]


def _computed_for_makers(storages: Sequence[TensorStorage]) -> bool:
    """A value's launches belong to the recording that made it, or to none, whichever thread needs it."""
    makers = {each: recording.maker_of(each) for each in storages if each.node is not None}
    if set(makers.values()) <= {recording.current()}:
        return False
    for storage, maker in makers.items():
        with recording.acting_for(maker):
            compute(storage)
    return True


def compute(*storages: TensorStorage) -> None:
    """Compute those that are pending, in one kernel if they fit: they must have one shape. Needs the lock."""
    if recordings and _computed_for_makers(storages):
        return
    if len(storages) == 1:
        (storage,) = storages
        if (node := storage.node) is None:
            return
        if (formula := unfused(node)) is not None:
            return launch(storage.backend, formula, [whole(storage, node)])
    stack = [storages]
    while stack:
        outputs = []
        for storage in stack[-1]:
            if storage.node is not None:
                outputs.append(storage)
        if outputs:
            backend, (fusion, targets) = outputs[0].backend, _fusion(outputs)
            formula = fusion.formula(backend.argument_bytes)
            if formula is None:
                stack += [(blocker,) for blocker in fusion.blockers]
                continue
            launch(backend, formula, targets)
        stack.pop()


def compute_all(storages: Sequence[TensorStorage]) -> None:
    """Compute any storages. Those of one shape that share an input share a kernel. Needs the lock."""
    if len(storages) <= 1:
        return compute(*storages)
    waiting = {storage: storage.node for storage in storages if storage.node is not None}
    groups: list[tuple[Node, list[TensorStorage], set[TensorStorage]]] = []
    for storage, node in waiting.items():
        reads = {storage, *pending.reach(node.inputs)} if type(node.op) is not Reduction else set()
        for first, members, inputs in groups:
            if first.layout is node.layout and len(members) < MAX_RESULTS and not inputs.isdisjoint(reads):
                members.append(storage)
                inputs |= reads
                break
        else:
            groups.append((node, [storage], reads))
    for _, members, _ in groups:
        compute(*members)


def prepare(backend: Backend, attempt: Callable[[], Fusion]) -> Formula:
    """The formula of a fusion, once all that it cannot absorb is computed. Needs the lock."""
    while True:
        fusion = attempt()
        formula = fusion.formula(backend.argument_bytes)
        if formula is not None:
            return formula
        for blocker in fusion.blockers:
            compute(blocker)


def formula_of(view: View, backend: Backend, rows: bool = False) -> Formula:
    """The formula for a view's values. Needs the lock, and is good until that is released."""
    if view.storage.node is None:
        return Formula.of(view)

    def attempt() -> Fusion:
        fusion = Fusion(view.shape, rows=rows)
        fusion.add(view, view.dtype)
        return fusion

    return prepare(backend, attempt)


def snapshot(view: View, backend: Backend, order: tuple[int, ...] | None = None) -> View:
    """A view's values, computed now into new, gapless memory in `order`. Needs the lock."""
    copy = View(backend.empty((view.size,), view.dtype).storage, view.dtype, contiguous(view.shape, order))
    if view.size:
        run_formula(backend, formula_of(view, backend), [copy])
    return copy


def synchronize(views: Sequence[View] | None) -> None:
    """Compute these views, or all that is pending, and wait for their devices."""
    with lock:
        if views is None:
            backends = dict.fromkeys(discovery.started())
            storages = [*filter(lambda storage: storage.backend in backends, pending.live())]
        else:
            backends, storages = {}, []
            for view in views:
                if view.storage.backend is None:
                    host_memory(view.storage)
                else:
                    backends[view.storage.backend] = None
                    storages.append(view.storage)
        compute_all(storages)
    for backend in backends:
        backend.finish()
    if deferred.unread:
        deferred.report()


def copied_element(storage: TensorStorage) -> View | None:
    """For a pending copy of one element, such as `a[3]`, that element."""
    node = storage.node
    if node and node.layout.size == 1 and type(node.op) is Loop and node.op.op is COPY:
        (source,) = node.inputs
        if type(source) is View and source.dtype == storage.dtype:
            return source
    return None


def original(view: View) -> View:
    """The same values, for now, past any pending copy of an element, which then needs no kernel."""
    source = copied_element(view.storage)
    if source is None or source.dtype != view.dtype or source.storage.node is not None:
        return view
    return View(source.storage, view.dtype, view.layout, source.offset)


def read(view: View) -> NDArray[Any]:
    """A view's values as an ndarray of its own, with its axes stored in the same order."""
    if view.storage.tape is not None:
        view.storage.tape.refuse("conversion to an ndarray")
    return fetch(view)


def fetch(view: View) -> NDArray[Any]:
    """`read`, for where no gradient is lost: the values are being printed, or their storage is moving."""
    if view.layout.size > view.storage.size:  # it is broadcast
        HOST.check_size(view.layout.size * view.dtype.itemsize)
    if view.storage.backend is None:
        return view.array().copy("K")
    if not view.size:
        return np.empty(view.shape, view.dtype)
    if deferred.unread:
        deferred.report(view.storage.backend)
    held = None
    try:
        with lock:
            view = original(view)
            backend, layout = view.storage.backend, view.layout
            if backend is None:
                return view.array().copy("K")
            compute(view.storage)
            is_sparse = (layout.high - layout.low - 2 * layout.size) * view.dtype.itemsize > _CHEAP_GAP_BYTES
            if is_sparse and (backend.has_float64 or view.dtype not in DOUBLES):
                view = snapshot(view, backend, layout.order)
                layout = view.layout
            held = alias(view.storage)
            pending.in_transfer[held] = view.storage
        span = np.empty(layout.shape if layout.contiguous else layout.high - layout.low + 1, view.dtype)
        backend.download(View(held, view.dtype, layout, view.offset + layout.low), span.reshape(-1))
    finally:
        pending.in_transfer.pop(held, None)
    if layout.contiguous:
        return span
    result = view.over(span, view.offset + layout.low)
    return result if layout.dense and not layout.low else result.copy("K")
