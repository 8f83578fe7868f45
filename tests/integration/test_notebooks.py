"""What a notebook shows of an array, and what showing it costs."""

import html

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from support import sample

import gputensor as gt


def test_html_has_the_shape_dtype_device_and_escaped_label(device):
    x = gt.asarray(sample((2, 3), np.int16), label="<script>&")
    page = DisplayFormatter().format(x)[0]["text/html"]
    for fact in ("(2, 3)", "int16", str(device), "&lt;script&gt;&amp;", html.escape(repr(x))):
        assert fact in page
    assert "<script>" not in page


def test_html_of_freed_and_tracked_arrays(native):
    freed, tracked = gt.ones(3), gt.ones(3, requires_grad=True) * 2
    freed.free()
    assert "&lt;freed" in freed._repr_html_()
    assert "[2., 2., 2.]" in tracked._repr_html_()


@pytest.mark.parametrize("show", [repr, str, gt.TensorBuffer._repr_html_])
@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T[::-1], lambda a: a * 2 + 1])
def test_printing_downloads_only_the_corners(native, show, view):
    values = sample((1000, 1500))
    x = view(gt.asarray(values))
    with gt.profile() as profile:
        text = show(x)
    assert profile.bytes_to_host == 6 * 6 * x.itemsize
    assert (str if show is str else repr)(view(values)) in text
