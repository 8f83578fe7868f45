"""Run the examples in the installed NumPy's docstrings under NumPy and under the drop-in, and compare.

Each statement runs in both, with `min_device_size=0`. Its value, what it prints, the type of what it raises
and every variable must then agree. A docstring agrees if all its statements do. Arguments pick docstrings
by a part of their name. It fails if fewer than 98% agree.
"""

import ast
import builtins
import contextlib
import doctest
import importlib
import inspect
import io
import re
import sys
import tempfile
import warnings

import numpy as np

import gputensor as gt
import gputensor.numpy as drop_in
from gputensor.numpy._originals import counterpart

REQUIRED_SHARE = 0.98
MODULES = [
    "", ".linalg", ".fft", ".random", ".lib.stride_tricks", ".lib.scimath", ".lib.recfunctions", ".testing",
    ".ma", ".char", ".strings", ".rec", ".polynomial", ".polynomial.polynomial", ".polynomial.chebyshev",
]  # fmt: skip
CLASSES = [np.ndarray, np.ufunc, np.flatiter, np.nditer, np.broadcast, np.random.Generator]
# Statements that would use the network, plot, take a time, or describe the installation.
LEFT_OUT = re.compile(r"://|DataSource|matplotlib|\bplt\b|timeit|measure\(|np\.(test|show_\w+|info)\(")
# Statements whose values are undefined.
UNDEFINED = re.compile(r"empty(_like)?\(|(nd|char)array\(|masked_all|overwrite_input=True")
# Results may differ by rounding: this many epsilons of the largest element.
EPSILONS = 256
# Of a larger array only the shape and dtype are compared. One example has views of a billion elements.
LARGEST = 1 << 24
NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?")


def docstrings():
    """Each distinct docstring's name and statements."""
    owners = [(f"numpy{name}", importlib.import_module(f"numpy{name}")) for name in MODULES]
    owners += [(f"numpy.{each.__name__}", each) for each in CLASSES]
    seen = set()
    for prefix, owner in owners:
        for name in sorted(getattr(owner, "__all__", None) or dir(owner)):
            member = None if name.startswith("_") else getattr(owner, name)
            text = None if inspect.ismodule(member) else getattr(member, "__doc__", None)
            if isinstance(text, str) and ">>>" in text and text not in seen:
                seen.add(text)
                with contextlib.suppress(ValueError):  # a few are not valid doctests
                    examples = doctest.DocTestParser().get_examples(text)
                    kept = (each for each in examples if not each.options.get(doctest.SKIP))
                    yield (
                        f"{prefix}.{name}",
                        [each.source for each in kept if not LEFT_OUT.search(each.source)],
                    )


def snapshot(value, depth=0):
    """A value as plain data that later statements cannot change. What cannot be compared becomes its kind."""
    if isinstance(value, gt.ndarray) and value.size > LARGEST:
        return "huge", value.shape, str(value.dtype)
    if isinstance(value, gt.TensorBuffer):
        value = value.download()[()] if gt.isscalar(value) else value.download()
    if isinstance(value, np.ma.MaskedArray):
        return "masked", snapshot(np.asarray(value.filled())), snapshot(np.ma.getmaskarray(value))
    if isinstance(value, (np.ndarray, np.generic)):
        kind = "ndarray" if type(value) is drop_in.ndarray else type(value).__name__
        kind = "scalar" if isinstance(value, np.generic) else kind
        is_numeric = value.dtype.kind in "biufc"
        values = np.array(value) if is_numeric else snapshot(np.asarray(value).tolist(), depth + 1)
        return kind, value.shape, str(value.dtype), values
    if isinstance(value, (list, tuple)) and depth < 8:
        return type(value).__name__, *(snapshot(each, depth + 1) for each in value)
    if isinstance(value, dict) and depth < 8 and "__builtins__" not in value:
        return "dict", snapshot(list(value.items()), depth + 1)
    if isinstance(value, (np.poly1d, np.polynomial._polybase.ABCPolyBase)):
        return type(value).__name__, snapshot(value.coef)
    if type(value) in (float, complex):
        return type(value).__name__, np.array(value)
    if isinstance(value, (int, str, bytes, slice, np.dtype, type(None))):
        return repr(value)
    return "object"


def agree(got, want, defined=True):
    if isinstance(want, tuple):
        return (
            isinstance(got, tuple)
            and len(got) == len(want)
            and all(agree(mine, theirs, defined) for mine, theirs in zip(got, want, strict=True))
        )
    if not (isinstance(want, np.ndarray) and isinstance(got, np.ndarray)):
        return type(got) is type(want) and got == want
    if not defined or want.dtype.kind not in "fc":
        return not defined or np.array_equal(got, want)
    tolerance = EPSILONS * np.finfo(want.dtype).eps if want.itemsize > 2 else 2 * np.finfo(want.dtype).eps
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    # A result that should be zero is rounding error itself.
    return np.allclose(got, want, tolerance, tolerance * (scale if scale > tolerance else 1), equal_nan=True)


def printed(text):
    """Printed text with its numbers apart, since their last digits may differ."""
    text = re.sub(r"0x[0-9a-f]+", "", text)
    return re.sub(r"\s+", "", NUMBER.sub("#", text)), np.array(NUMBER.findall(text), float)


def execute(source, names):
    """The statement's value, or the kind of its error."""
    try:
        is_expression = isinstance(ast.parse(source).body[0], ast.Expr)
        return snapshot((eval if is_expression else exec)(source, names)), None
    except Exception as error:
        public = next(kind for kind in type(error).__mro__ if not kind.__module__.startswith("numpy._core"))
        return f"raises {public.__name__}", error


def import_drop_in(name, globals=None, locals=None, fromlist=(), level=0):
    """`__import__`, for the many examples that import NumPy or a part of it themselves."""
    module = __import__(name, globals, locals, fromlist, level)
    return counterpart(module.__name__) if name.partition(".")[0] == "numpy" else module


def run(statements, module):
    """For each statement: its value, what it printed, the variables after it, and its error."""
    names = {"__name__": "__main__", "np": module, "numpy": module}
    if module is drop_in:
        names["__builtins__"] = vars(builtins) | {"__import__": import_drop_in}
    np.random.seed(0)
    outcomes = []
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        np.printoptions(),
        np.errstate(),
        warnings.catch_warnings(action="ignore"),
    ):
        for source in statements:
            source = source.replace("default_rng()", "default_rng(0)").replace("/tmp/", "")
            with contextlib.redirect_stdout(io.StringIO()) as output:
                value, error = execute(source, names)
            variables = {name: snapshot(each) for name, each in names.items() if not name.startswith("__")}
            outcomes.append((value, printed(output.getvalue()), variables, error))
    return outcomes


def differences(statements):
    """For each statement that NumPy can run, and repeat: its source, and how we differ, if we do."""
    differing = set()  # a variable is held against only the statement that first made it differ
    runs = zip(statements, run(statements, drop_in), run(statements, np), run(statements, np), strict=True)
    for source, (value, text, variables, error), want, again in runs:
        defined, problems = not UNDEFINED.search(source), []
        if not agree(value, want[0], defined):
            problems.append(f"got {error or value!r}\n    want {want[0]!r}")
        if not agree(text, want[1]):
            problems.append(f"printed {text}\n    want {want[1]}")
        for name in want[2].keys() - differing:
            if not (defined and agree(again[2].get(name), want[2][name])):
                differing |= set() if re.search(rf"\b{name}\b", source) is None else {name}
            elif not agree(variables.get(name), want[2][name]):
                differing.add(name)
                problems.append(f"{name} is {variables.get(name)!r}\n    want {want[2][name]!r}")
        is_broken = isinstance(want[3], (NameError, ImportError, SyntaxError))
        if not is_broken and agree(again[:2], want[:2], defined):
            yield source, problems[0] if problems else None


def main(parts):
    gt.config.min_device_size, gt.config.fallback = 0, "allow"
    statements = wrong_statements = count = wrong = 0
    for name, sources in docstrings():
        if parts and not any(part in name for part in parts):
            continue
        results = list(differences(sources))
        faults = [(source, problem) for source, problem in results if problem]
        count, wrong = count + bool(results), wrong + bool(faults)
        statements, wrong_statements = statements + len(results), wrong_statements + len(faults)
        for source, problem in faults[:2]:
            print(f"{name}: {source.strip()}\n    {problem[:600]}", flush=True)
    share = 1 - wrong / max(count, 1)
    print(f"\nNumPy {np.__version__} on {gt.default_device().name}")
    print(f"{count - wrong} of {count} docstrings agree ({share:.1%})")
    print(f"{statements - wrong_statements} of {statements} statements agree")
    return share < REQUIRED_SHARE


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
