"""Python's forms of statement, and its ways of looking at itself. See test_rewriting.py."""

import abc
import asyncio
import collections
import contextlib
import copy
import dataclasses
import doctest
import enum
import functools
import inspect
import io
import logging
import pdb
import pickle
import sqlite3
import sys
import threading
import timeit
import traceback
import typing
import warnings
from concurrent.futures import ThreadPoolExecutor

import cases
import cloudpickle
import numpy as np
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from scipy import optimize, sparse


def frames_of(action):
    try:
        action()
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        return repr(error), [(x.name, x.lineno, x.end_lineno, x.colno, x.end_colno) for x in frames]


def case_match():
    @dataclasses.dataclass
    class Point:
        x: int
        y: typing.Any = None

    found = []
    for value in (np.ones(2), Point(1, [2, 3]), {"a": 1, "b": 2}, np.pi, Version("1"), -1j):
        match value:
            case np.ndarray(shape=(size,)) if value[0]:
                found.append(size)
            case Point(1, [first, *rest]) | Point(first, rest):
                found.append((first, rest))
            case {"a": 1, **others}:
                found.append(others)
            case np.pi | -1j:
                found.append("constant")
            case Version(major=major):
                found.append(major)
    return found


def case_async():
    @contextlib.asynccontextmanager
    async def opened():
        yield np.arange(3)

    async def rows(x):
        for each in x:
            yield await asyncio.sleep(0, each * np.ones(2))

    async def main():
        async with opened() as x:
            return [row.sum() async for row in rows(x) if (await asyncio.sleep(0, row))[0]]

    return asyncio.run(main())


def case_order_of_evaluation():
    order, matrix = [], sparse.lil_array((2, 2))

    def note(name, value):
        order.append(name)
        return value

    note("target", matrix)[note("key", (0, np.arange(2)))] = note("value", np.ones(2))
    note("target", matrix)[note("key", 0), 1] += note("value", 2)
    note("callee", sparse.eye_array)(*note("rest", [2]), k=note("k", 1), **note("more", {"dtype": int}))
    for matrix.label in range(2):
        with contextlib.nullcontext(3) as matrix[1, 1]:
            first, *matrix.rest = (total := [y := 2, y**2])
    del matrix.label
    matrix.note: int = 4
    return (
        order,
        matrix.toarray(),
        first,
        matrix.rest,
        total,
        hasattr(matrix, "label"),
        f"{matrix[0, 1]=:>{y}}",
    )


def case_classes():
    class Base(abc.ABC):
        def __init_subclass__(cls, flavour="", **options):
            super().__init_subclass__(**options)
            cls.flavour = flavour

        @abc.abstractmethod
        def size(self): ...

    class Private(Base, Version, flavour="x"):
        __scale = 2
        table = tuple(each * 2 for each in np.arange(3))
        names = sorted(locals())

        def __init__(self):
            super().__init__("1.2")
            self.__values = np.ones(2)

        def __twice(self, *, __by=1):
            return self.__values * self.__scale * __by

        def size(self):
            self.__values[0] += 1
            return self.__twice(), __class__.__name__, super().minor, self.__class__.flavour

    colour = enum.Enum("colour", "red green")
    made = type("made", (), {}), collections.namedtuple("pair", "a b"), typing.TypeVar("T"), colour
    return Private().size(), Private.names, Private.table, [x.__module__ for x in made], colour["red"].value


def case_shadowed_builtins():
    def apply(type, map, len=np.size):
        return type(3), map(4), len(np.ones((2, 2)))

    kind, assign, holder = type, setattr, sparse.eye_array(1)
    assign(holder, "a", 1)
    return apply(str, float), kind("made", (), {}).__module__, kind(1), holder.a


def case_generators_and_groups():
    def echo():
        try:
            while True:
                yield (yield np.ones(1))
        except* KeyError as group:
            yield len(group.exceptions)

    running = echo()
    return next(running), running.send(5), running.throw(ExceptionGroup("", [KeyError()]))


def case_frames():
    value, look = 3, eval
    names = sorted(locals()), sorted(vars()), dir()
    return names, look("value"), sys._getframe().f_code.co_names, inspect.stack()[0].lineno


def case_inspect():
    def typed(x: np.ndarray, y: dict[str, list[int]] = {}, *z: "np.float64") -> typing.Literal["a"]:  # noqa: B006
        """Its docstring."""
        return np.sum(x)

    def bare(x):
        return x @ x

    optimize.minimize(bare, np.ones(1))
    hints = str(typing.get_type_hints(typed)), str(inspect.signature(typed))
    return hints, inspect.getsource(bare), typed.__doc__, bare.__doc__, (lambda: np.ones(1)).__doc__


def case_tracebacks():
    matrix = sparse.eye_array(2).tocsr()

    def chained():
        return (matrix
                .tocoo()
                .reshape(np.ones(1, int), order="?"))  # fmt: skip

    def failing(x):
        raise KeyError(1)

    actions = [chained, lambda: matrix[np.arange(9)], lambda: matrix.absent(matrix), lambda: Version(*"ab")]
    actions += [lambda: optimize.minimize(failing, np.ones(1)), lambda: setattr(Version("1"), "major", 1)]
    actions += [lambda: functools.reduce(lambda a, b: failing(a), "ab"), lambda: map(), lambda: matrix()]
    actions += [lambda: SpecifierSet(">1").filter(failing(x) for x in "a").__next__()]
    actions += [lambda: ThreadPoolExecutor(0), lambda: functools.partial(1), lambda: threading.Thread(a=1)]
    return [frames_of(each) for each in actions]


def case_warnings_and_logs():
    def old():
        warnings.warn("old", DeprecationWarning, stacklevel=2)

    matrix, log = sparse.eye_array(2).tocsr(), logging.Logger("log")
    log.addHandler(handler := logging.StreamHandler(io.StringIO()))
    handler.setFormatter(logging.Formatter("%(funcName)s %(lineno)d"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        old()
        matrix[np.array([0]), np.array([1])] = 1
        optimize.minimize(lambda x: x @ x, np.ones(1), options={"unknown": 1})
        functools.reduce(lambda a, b: old(), "ab")
        log.warning(np.ones(1))
    return [(x.category.__name__, x.filename, x.lineno) for x in caught], handler.stream.getvalue()


def traced(x):
    matrix = sparse.csr_array(
        x,
    )
    total = (matrix
             .sum(axis=0))  # fmt: skip
    return [
        *map(float, total),
    ]


def case_a_debugger():
    commands = io.StringIO("step\n" + "next\n" * 2 + "p sorted(locals()), x.shape\n" + "next\n" * 14 + "c\n")
    debugger = pdb.Pdb(stdin=commands, stdout=io.StringIO(), nosigint=True, readrc=False)
    debugger.runcall(lambda x: traced(x), np.eye(2))
    return sorted(
        {line for line in debugger.stdout.getvalue().splitlines() if "traced" in line or "['" in line}
    )


def documented(x):
    """
    >>> import numpy
    >>> documented(numpy.arange(2))
    array([1., 2.])
    >>> type(documented(1)), isinstance(documented(1), numpy.ndarray), documented(1).sum()
    (<class 'numpy.ndarray'>, True, np.float64(4.0))
    """
    return np.ones(2) + x


def case_doctest():
    (test,), printed = doctest.DocTestFinder().find(documented), []
    return tuple(doctest.DocTestRunner(verbose=False).run(test, out=printed.append)), printed


def case_timeit():
    found = []
    timeit.timeit("found.append(type(numpy.ones(1)).__name__)", "import numpy", number=1, globals=locals())
    timeit.timeit("found.append(type(x).__name__)", number=1, globals={"found": found, "x": np.ones(1)})
    return found


def case_tables_of_types():
    sqlite3.register_adapter(np.ndarray, lambda x: x.tobytes())
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        return database.execute("select ?", (np.ones(1),)).fetchall()


def case_a_subclass_of_ndarray():
    class Tagged(np.ndarray):
        def __new__(cls, values, tag):
            made = np.asarray(values).view(cls)
            made.tag = tag
            return made

        def __array_finalize__(self, source):
            self.tag = getattr(source, "tag", None)

    x = Tagged(values := np.arange(3.0), "a")
    x[np.array([0])] = 5
    return (x + values).tag, x[1:].tag, type(x) is np.ndarray, values * 1, np.ndarray.sum(x).item()


def case_not_implemented_is_returned_like_any_value():
    class Shy:
        def __eq__(self, other):
            return NotImplemented

        def __array_ufunc__(self, *args, **kwargs):
            return NotImplemented

    np.testing.assert_raises(TypeError, np.add, Shy(), 1)  # which hands the class to a library
    return Shy() == 1, Shy().__array_ufunc__() is NotImplemented


def case_an_ndarray_can_be_resized():
    records = np.zeros(3, "u4,f4")
    records.resize(5)
    records.resize(np.ones((2, 3)).shape)
    records.resize(np.arange(4).sum() + records.size)
    return records.tolist()


def case_pickled_functions():
    def work(x, table={"a": np.ones(2)}):  # noqa: B006, B008
        return type(x).__name__, x.__class__.__name__, sparse.csr_array(np.eye(2))[x, x], table["a"] * x

    optimize.minimize(lambda x: work(0)[2] + x @ x, np.ones(1))
    by_name = pickle.loads(pickle.dumps(documented)) is documented is copy.deepcopy(documented)
    return by_name, pickle.loads(cloudpickle.dumps(work))(1)


def case_pythons_own_sum_max_and_min():
    noise = np.random.default_rng(0).normal(size=70_000)
    special = [[np.nan, 1, 2], [1, np.nan, 2], [-0.0, 0.0], [-0.0], [1e308, 1e308], [np.inf, -np.inf], []]
    vectors = [noise, noise[::-3], noise.astype("f4"), noise > 0, (noise * 99).astype(int), noise[:9] * 1j]
    vectors += [*map(np.array, special), np.full(3, 2**62), np.full(3, 100, "i1"), noise[:6].reshape(1, 6)]
    found = []
    for vector in vectors:
        with warnings.catch_warnings(record=True, action="always") as caught:
            found.append(repr((sum(vector), max(vector), min(vector)) if len(vector) else sum(vector)))
        found.append([str(each.message) for each in caught])
    nothing = np.zeros(0)
    return found, frames_of(lambda: max(nothing)), functools.partial(sum, noise)(1)


def case_small_draws():
    rng, legacy = np.random.default_rng(1), np.random.RandomState(1)
    drawn = [
        rng.normal(size=3),
        rng.normal(1, 2, (2, 2)),
        rng.integers(9, size=()),
        rng.uniform(high=3, size=0),
    ]
    drawn += [legacy.randn(2, 3), legacy.rand(2), legacy.randint(1, 9, 4), rng.normal(loc=1), rng.bytes(3)]
    return [(type(each) is np.ndarray, repr(each)) for each in drawn]


if __name__ == "__main__":
    cases.run(globals(), ())
