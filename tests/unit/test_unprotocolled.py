"""NumPy's own functions that reach neither protocol, or that return views, treat our arrays as ndarrays."""

import ctypes

import numpy as np
import pytest
from numpy.lib.recfunctions import unstructured_to_structured
from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial
from support import make_device, put

import gputensor as gt
import gputensor.numpy as drop_in
from gputensor.engine.loans import lend

POINTS, COEFFICIENTS = np.array([1.0, 2, 3]), np.arange(9.0).reshape(3, 3)


@pytest.mark.parametrize(
    "evaluate",
    [
        *(polynomial.polyval, chebyshev.chebval, hermite.hermval, hermite_e.hermeval),
        *(laguerre.lagval, legendre.legval, polynomial.polyvalfromroots),
        lambda x, c: polynomial.polyvalfromroots(x, c[1]),
        lambda x, c: polynomial.polyval(x, c, tensor=False),
        lambda x, c: legendre.leggrid2d(x, x, c),
        lambda x, c: chebyshev.chebval2d(x, x, c),
    ],
)
def test_a_series_is_evaluated_at_every_point(host, evaluate):
    got, want = evaluate(put(POINTS), COEFFICIENTS), evaluate(POINTS, COEFFICIENTS)
    np.testing.assert_array_equal(np.asarray(got), want, strict=True)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize("blocks", [lambda a: a, lambda a: [a, a], lambda a: [[a], [a]]])
def test_bmat(host, blocks):
    got, want = np.bmat(blocks(put(COEFFICIENTS))), np.bmat(blocks(COEFFICIENTS))
    assert type(got) is np.matrix and got.tolist() == want.tolist()


VIEWS = {
    "frombuffer": lambda x: np.frombuffer(x),
    "the drop-in's frombuffer": lambda x: drop_in.frombuffer(x),
    "ndarray": lambda x: np.ndarray(x.shape, buffer=x),
    "recarray": lambda x: np.recarray(x.shape, [("a", float)], buf=x).a,
    "filled": lambda x: np.ma.filled(x),
    "masked_values": lambda x: np.ma.masked_values(x, -1, copy=False).data,
    "rec.array": lambda x: np.rec.array(x, copy=False),
    "unstructured_to_structured": lambda x: unstructured_to_structured(x.reshape(-1, 1))["f0"],
}


@pytest.mark.parametrize("variant", ["host", "native", "gpu-shaped"])
@pytest.mark.parametrize("name", VIEWS)
def test_writes_reach_both_ways(variant, name):
    x = gt.asarray(np.ones(6), device=make_device(variant))
    view = VIEWS[name](x)
    x += 1
    earlier = x * 1
    view[0] = 7
    assert (view[1], x[0], earlier[0]) == (2, 7, 2)


@pytest.mark.parametrize("convert", [lambda x: x, np.asarray, lend], ids=["ours", "ndarray", "runner"])
def test_c_code_may_keep_an_address_from_ndpointer(convert):
    x = gt.asarray(np.ones(6), device=make_device("gpu-shaped"))
    address = gt.ctypeslib.ndpointer(np.float64).from_param(convert(x)).data
    assert x.storage.is_pinned("lent")
    x += 1
    ctypes.c_double.from_address(address).value += 5
    assert x[0] == 7


@pytest.mark.parametrize(
    "grids",
    [
        np.ix_,
        lambda *vectors: np.meshgrid(*vectors, copy=False),
        lambda *vectors: np.meshgrid(*vectors, copy=False, sparse=True),
        lambda *vectors: np.meshgrid(*vectors, copy=False, indexing="ij"),
    ],
)
def test_a_grid_views_an_ndarray_beside_our_array(native, grids):
    a, b = np.arange(3), np.arange(4)
    got, want = grids(a, put(b)), grids(a, b)
    a[0] = 9
    assert type(got) is type(want)
    assert [each.tolist() for each in got] == [each.tolist() for each in want]


def test_an_ndarray_made_on_our_buffer_keeps_its_memory(device):
    x = gt.arange(4096.0)
    over = np.ndarray(4096, buffer=x)
    with pytest.raises(ValueError, match="resize"):
        x.resize(10_000)
    x.free()
    others = [gt.full(4096, -1.0, device="host") for _ in range(9)]
    assert others and np.array_equal(over, np.arange(4096.0))
