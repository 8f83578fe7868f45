"""Hypothesis strategies for calls of the filters: a function's name, and its arguments after the image."""

import numpy as np
from hypothesis import strategies as st
from support import sample

MODES = st.sampled_from(["reflect", "constant", "nearest", "mirror", "wrap"])
CVALS = st.sampled_from([0.0, 1, 7, -3, 2.5, 300])
SEEDS = st.integers(0, 999)


def _each(draw, strategy, count):
    """One value for all the axes, or one for each."""
    return draw(strategy | st.lists(strategy, min_size=count, max_size=count))


def _axes(draw, x):
    """The `axes` argument, and how many it names."""
    axes = draw(st.none() | st.lists(st.integers(0, x.ndim - 1), min_size=1, unique=True))
    return {"axes": axes}, len(axes or x.shape)


def _origin(draw, size):
    return draw(st.integers(-(size // 2), (size - 1) // 2))


def _window(draw, x, longest=5):
    """A window's shape, and the arguments that place it."""
    named, count = _axes(draw, x)
    named["axes"] = named["axes"] and sorted(named["axes"])
    # SciPy reads outside an image that a window overhangs by four times its length.
    lengths = [x.shape[axis] for axis in named["axes"] or range(count)]
    shape = tuple(draw(st.integers(1, min(longest, 3 * length))) for length in lengths)
    return shape, named | {"origin": [_origin(draw, size) for size in shape]}


def _footprint(draw, shape):
    flags = np.random.default_rng(draw(SEEDS)).random(shape) < draw(st.sampled_from([0.4, 0.8, 1]))
    flags.flat[draw(SEEDS) % flags.size] = True
    return flags


def _line(draw, x):
    size = draw(st.integers(1, 9) | st.integers(10, 150))
    return size, {"axis": draw(st.integers(-x.ndim, x.ndim - 1)), "origin": _origin(draw, size)}


def _edges(draw, count=None):
    return {"mode": draw(MODES) if count is None else _each(draw, MODES, count), "cval": draw(CVALS)}


def _weights(draw, x, shape):
    kinds = ["f8", "i8", "c16"] if x.dtype.kind == "c" else ["f8", "i8"]
    weights = sample(shape, draw(st.sampled_from(kinds)), draw(SEEDS))
    return (weights + draw(st.sampled_from([0, 1, -1])) * np.flip(weights)) * _footprint(draw, shape)


@st.composite
def linear(draw, x):
    family = draw(st.sampled_from(["line", "window", "gaussian", "uniform", "derivative"]))
    sigmas = st.sampled_from([0, 0.6, 1.5, 4])
    if family == "line":
        size, named = _line(draw, x)
        name = draw(st.sampled_from(["correlate1d", "convolve1d", "uniform_filter1d"]))
        return (
            name,
            (max(size, 2) if name.startswith("uniform") else _weights(draw, x, (size,)),),
            named | _edges(draw),
        )
    if family == "window":
        shape, named = _window(draw, x)
        return (
            draw(st.sampled_from(["correlate", "convolve"])),
            (_weights(draw, x, shape),),
            named | _edges(draw),
        )
    named, count = _axes(draw, x)
    if family == "gaussian":
        sigma, order = _each(draw, sigmas, count), _each(draw, st.integers(0, 2), count)
        return "gaussian_filter", (sigma, order), named | _edges(draw, count)
    if family == "uniform":
        return "uniform_filter", (_each(draw, st.integers(1, 12), count),), named | _edges(draw, count)
    name = draw(
        st.sampled_from(["sobel", "prewitt", "laplace", "gaussian_laplace", "gaussian_gradient_magnitude"])
    )
    if name in ("sobel", "prewitt"):
        return name, (draw(st.integers(-x.ndim, x.ndim - 1)),), _edges(draw, x.ndim)
    return name, () if name == "laplace" else (draw(sigmas),), named | _edges(draw, count)


@st.composite
def extreme(draw, x):
    family = draw(st.sampled_from(["line", "box", "footprint"] + ["heights"] * (x.dtype != bool)))
    if family == "line":
        size, named = _line(draw, x)
        return draw(st.sampled_from(["minimum_filter1d", "maximum_filter1d"])), (size,), named | _edges(draw)
    names = ["grey_erosion", "grey_dilation", "grey_opening", "grey_closing", "white_tophat", "black_tophat"]
    names += [] if x.dtype == bool else ["morphological_gradient", "morphological_laplace"]
    shape, named = _window(draw, x, 20 if family == "box" else 5)
    if family == "heights":
        named["structure"] = 3 * sample(shape, "f8", draw(SEEDS))
    else:
        names += ["minimum_filter", "maximum_filter"]
    named |= {"size": shape} if family == "box" else {"footprint": _footprint(draw, shape)}
    return draw(st.sampled_from(names)), (), named | _edges(draw, len(shape) if family == "box" else None)


@st.composite
def rank(draw, x):
    shape, named = _window(draw, x, {1: min(x.size, 200), 2: 12}.get(x.ndim, 5))
    named |= _edges(draw) | ({"cval": 1} if x.dtype == bool else {})
    if x.ndim == 1:  # SciPy has a method of its own for these, which takes less
        named |= {"size": shape[0], "origin": named["origin"][0], "cval": 1}
    else:
        named |= {"size": shape} if draw(st.booleans()) else {"footprint": _footprint(draw, shape)}
    count = int(np.sum(named.get("footprint", np.prod(shape))))
    name = draw(st.sampled_from(["median_filter", "rank_filter", "percentile_filter"]))
    bounds = {"rank_filter": (-count, count - 1), "percentile_filter": (-100, 100)}
    return name, (draw(st.integers(*bounds[name])),) if name in bounds else (), named


@st.composite
def binary(draw, x):
    shape, named = _window(draw, x, 4)
    # SciPy's method for these two, and for `brute_force=False`, corrupts memory if the image is the smaller.
    floods = ["propagation", "fill_holes"] * (min(x.shape) >= 5)
    name = draw(st.sampled_from(["erosion", "dilation", "opening", "closing", "hit_or_miss", *floods]))
    structure = _footprint(draw, shape)
    if name == "hit_or_miss":
        return "binary_hit_or_miss", (structure,), {"axes": named["axes"], "origin1": named["origin"]}
    iterations = draw(st.sampled_from([1, 2, 5, 40, 0])) if name not in floods else 0
    if not iterations:  # without the element itself, it might go on for ever
        structure[tuple(size // 2 + origin for size, origin in zip(shape, named["origin"], strict=True))] = (
            True
        )
    if draw(st.booleans()):
        structure, named["origin"] = None, 0
    if name != "fill_holes":
        mask = np.random.default_rng(draw(SEEDS)).random(x.shape) < 0.7
        named |= {"mask": mask if draw(st.booleans()) else None, "border_value": draw(st.integers(0, 1))}
    if name not in floods:
        named |= {"iterations": iterations, "brute_force": not floods}
    return f"binary_{name}", (structure,), named
