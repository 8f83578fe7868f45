"""Running a primitive that is not recorded, such as an FFT or a sort."""

from gputensor.backends.host import HOST
from gputensor.core.device import Device
from gputensor.core.dtypes import BOOL, DType
from gputensor.core.errors import ReplayError
from gputensor.core.formula import Formula
from gputensor.core.layout import Shape, contiguous
from gputensor.core.storage import TensorStorage, View
from gputensor.lazy import doubles, placement
from gputensor.lazy.evaluate import compute, formula_of, snapshot
from gputensor.lazy.pending import lock
from gputensor.lazy.placement import HOST_DEVICE, allocate, localize
from gputensor.lazy.residence import place
from gputensor.lazy.writes import before_write


def _refuse_tracked(view: View) -> None:
    if view.storage.tape is not None:
        view.storage.tape.refuse("an operation with no gradient rule")  # one with a rule runs untracked


class Work:
    """Chooses the back end for some operands and `size` results, and holds the lock while they are used.

        with Work(view, size=n) as work:
            result = work.empty(shape, dtype)
            primitive(work.backend, work.fused(view), result)

    Its methods take the operands, or other views of their storages. Read nothing back inside the block.
    `dtype` is one that the primitive works in, if no operand need have it.
    """

    #: Whether it runs on the host for want of float64, so that operands on the device must be copied.
    _diverted = False

    def __init__(
        self, *operands: View, size: int = 0, home: Device | None = HOST_DEVICE, dtype: DType = BOOL
    ) -> None:
        self._request, self._dtype = (operands, size, home), dtype
        self._written: list[TensorStorage] = []

    def __enter__(self) -> "Work":
        place(*self._request)
        try:
            lock.acquire()  # before the choice, or another thread could move an operand after it
            self.backend, self._home = placement.place(*self._request)
            if not self.backend.has_float64:
                self._divert_doubles()
            return self
        except BaseException:
            if lock._is_owned():  # else Ctrl-C came while it waited
                lock.release()
            raise

    # Ctrl-C could stop a method written in Python before it let go.
    __exit__ = staticmethod(lock.__exit__)

    def _divert_doubles(self) -> None:
        operands, size, _ = self._request
        if doubles.diverts(self.backend, operands, size, (self._dtype,)):
            self._diverted = True
            self.backend = doubles.Detour() if any(each.storage.backend for each in operands) else HOST

    def _local(self, view: View) -> View:
        _refuse_tracked(view)
        return doubles.on_host(view) if self._diverted else localize(view, self.backend)

    def _is_written(self, storage: TensorStorage) -> bool:
        # Two shared storages may be over one memory.
        return storage in self._written or (storage.shared and any(each.shared for each in self._written))

    def empty(self, shape: Shape, dtype: DType, order: tuple[int, ...] | None = None) -> View:
        """A result with undefined contents, its axes stored in `order`, by default C order."""
        return allocate(contiguous(shape, order), dtype, self.backend, self._home)

    def target(self, view: View) -> View:
        """An operand that the primitive will change. Ask for it first: inputs in its storage are then copied.

        It must not belong to the host unless the back end is the host's.
        """
        assert view.storage.home is not HOST_DEVICE or self.backend.device is HOST_DEVICE
        if self._diverted:
            _refuse_tracked(view)
        elif self._local(view) is not view:
            raise ReplayError("a kernel cannot write to a host array that a CommandBuffer is recording.")
        before_write(view.storage)
        compute(view.storage)
        self._written.append(view.storage)
        return self.backend.stand_in(view) if type(self.backend) is doubles.Detour else view

    def fused(self, view: View) -> Formula:
        """An input as a formula, for a kernel that works pending values out as it loads them."""
        view = self._local(view)
        formula = formula_of(view, self.backend)
        if any(self._is_written(leaf.storage) for leaf in formula.leaves):
            return Formula.of(snapshot(view, self.backend))
        return formula

    def computed(self, view: View) -> View:
        """An input in memory, with whatever strides it has."""
        view = self._local(view)
        compute(view.storage)
        return snapshot(view, self.backend) if self._is_written(view.storage) else view

    def contiguous(self, view: View) -> View:
        """An input in memory, in C order."""
        return self.computed(view) if view.layout.contiguous else snapshot(self._local(view), self.backend)
