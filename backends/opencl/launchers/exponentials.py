"""Launches `exponentials.cl`."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from gputensor.backends.opencl.codegen.fuser import Reader
from gputensor.backends.opencl.launchers.walks import GROUP_SIZE
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.exponentials import fold_exponentials
from gputensor.core.rounding import ceil_div
from gputensor.core.sizes import CACHE_SIZE
from gputensor.engine.formula import LOAD, Formula, Structure, is_wide
from gputensor.engine.storage import View


@lru_cache(CACHE_SIZE)
def _plan(
    backend: OpenCLBackend, terms: Structure, wanted: Structure
) -> Callable[[Formula, Formula, View], None]:
    axes, rank = tuple(range(len(terms.shape))), len(wanted.shape)
    values = Reader(terms, (axes[:rank], axes[rank:]), name="TERMS")
    flags = Reader(wanted, (axes[:rank],), name="WANTED")
    kernel = backend.kernel(
        "exponentials.cl",
        "fold_exponentials",
        values.parts + flags.parts,
        wide=terms.wide or wanted.wide,
        SUM=len(terms.results) > 2,
    )
    group_size = min(GROUP_SIZE, backend.traits.max_group_size)
    groups = ceil_div(values.lengths[0], group_size)

    def launch(source: Formula, chosen: Formula, out: View) -> None:
        arguments = *values.args(source), *flags.args(chosen), out.storage.mem
        backend.launch(kernel, groups, group_size, *arguments, *values.lengths)

    return launch


@fold_exponentials.opencl
def _fold_exponentials(backend: OpenCLBackend, terms: Sequence[View], wanted: View, out: View) -> None:
    numbers, layouts = tuple(range(len(terms))), tuple(term.layout for term in terms)
    steps = tuple((LOAD, out.dtype, number) for number in numbers)
    structure = Structure(terms[0].shape, steps, numbers, layouts, 0, 1, any(map(is_wide, terms)))
    flags = Formula.of(wanted)
    _plan(backend, structure, flags.structure)(Formula(structure, list(terms), []), flags, out)
