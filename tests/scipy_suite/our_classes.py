"""A pytest plugin that points the tests of SciPy's CSR, CSC and COO classes at ours.

The solvers that they call become our module's too. NumPy's assertions know only ndarrays, so they get
downloaded copies, and where a test asks whether a result is an ndarray, one of our arrays will do.
"""

import re

import numpy as np

import gputensor as gt
from gputensor.engine.hosted import replacing_arrays
from gputensor.scipy import sparse
from gputensor.scipy.sparse._bridge import OURS

_ASSERTIONS = ("assert_equal", "assert_almost_equal", "assert_array_equal", "assert_array_almost_equal")


def _downloading(assertion):
    def download(array):
        return array.download() if isinstance(array, gt.TensorBuffer) else array

    return lambda *args, **kwargs: assertion(*replacing_arrays(args, download), **kwargs)


def _isinstance(value, kinds):
    return isinstance(np.empty(0) if isinstance(value, gt.TensorBuffer) else value, kinds)


def pytest_collection_modifyitems(items):
    gt.config.scalars = "numpy"
    vars(items[0].module).update(isinstance=_isinstance, splu=sparse.linalg.splu)
    vars(items[0].module).update(expm=sparse.linalg.expm, inv=sparse.linalg.inv)
    items[:] = [item for item in items if item.cls and re.match("Test(CSR|CSC|COO)", item.cls.__name__)]
    classes = list(dict.fromkeys(item.cls for item in items))
    for holder in {*(item.module for item in items), *(base for each in classes for base in each.__mro__)}:
        for name, value in list(vars(holder).items()):
            if isinstance(value, type) and value in OURS:
                setattr(holder, name, OURS[value])
            elif name in _ASSERTIONS:
                setattr(holder, name, _downloading(value))
    for each in classes:
        if "datsp" in vars(each):  # its sample matrices were made as the module loaded
            each.init_class()
