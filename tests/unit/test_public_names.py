"""The public names and signatures. Programs rely on every line of the fixture, so a line goes only when its
name has become NumPy's own.

A new optional parameter goes at the end of its line, or after a `*`.
"""

import inspect
import operator
import pickle
import pydoc
from pathlib import Path

import numpy as np
import pytest

import gputensor as gt
from docs import list_names

PINNED = Path(__file__).with_name("fixtures") / "public_names.txt"


def test_every_public_name_is_pinned_with_its_signature():
    found = {name.path + name.signature for name in list_names.names()}
    pinned = set(PINNED.read_text("utf-8").splitlines())
    assert not pinned - found, "these were removed or changed, which breaks programs"
    assert not found - pinned, f"if these are meant to be public, add them to {PINNED.name}"


def test_every_name_of_numpys_is_offered():
    assert set(np.__all__) <= set(gt.__all__)


def test_the_reference_is_current():
    assert list_names.page() == list_names.PAGE.read_text("utf-8"), "run `make reference`"


@pytest.mark.parametrize("name", ["ones", "TensorBuffer.sum", "TensorBuffer.reshape"])
def test_compiled_callables_have_signatures_and_pickle_by_public_names(name):
    function = operator.attrgetter(name)(gt)
    pickled = pickle.dumps(function)
    assert pickle.loads(pickled) is function and b"gputensor." not in pickled
    assert inspect.signature(function).parameters
    assert f"{function.__name__}(" in pydoc.render_doc(function, renderer=pydoc.plaintext)
