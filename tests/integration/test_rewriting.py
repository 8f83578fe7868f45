"""Rewritten code means what it meant, looks as it looked, and has no gate where no array can be."""

import ast
import sys
import textwrap

import pytest
from integration.programs.comparing import assert_same_as_python, python

from gputensor.runner.rewriting import PLACEHOLDERS, rewrite


def test_every_form_behaves_as_under_python(tmp_path, subtests):
    assert_same_as_python("in_every_form.py", tmp_path, subtests)


NEW_SYNTAX = {
    (3, 12): """
        import numpy as np
        type Rows[T] = list[T]
        def first[T: np.ndarray](rows: Rows[T]) -> T:
            return rows[0]
        print(first([np.ones(2)]), Rows.__value__, f"{np.arange(2)["a" < "b"]=}")
    """,
    (3, 14): """
        import annotationlib
        import numpy as np
        def scale(x: np.ndarray, by: Later[len("a")] = 2) -> np.ndarray:
            return x * by
        print(annotationlib.get_annotations(scale, format=annotationlib.Format.STRING))
        (part,) = t"{scale(np.arange(3))[1:]!r}".interpolations
        print(part.expression, part.value, all(each > 0 for each in np.ones(2)))
    """,
    (3, 15): """
        lazy import numpy as np
        lazy from numpy import arange
        lazy from scipy import sparse
        rows = [*arange(n) for n in (1, 2)]
        print(rows, {**{n: np.ones(n)} for n in (1, 2)}, type(arange(2)) is np.ndarray)
        print(sparse.coo_array(np.eye(2)).sum(), frozendict(a=np.ones(2))["a"])
    """,
}


@pytest.mark.parametrize("version", [each for each in NEW_SYNTAX if sys.version_info >= each], ids=str)
def test_newer_syntax_behaves_as_under_python(tmp_path, version):
    command = "-c", textwrap.dedent(NEW_SYNTAX[version])
    assert python(tmp_path, "-m", "gputensor", *command) == python(tmp_path, *command)


def gates_in(source):
    tree = rewrite(ast.parse(textwrap.dedent(source)), is_main=True, has_returns=False)
    found = [node.value for node in ast.walk(tree) if type(node) is ast.Constant]
    return [name for name, placeholder in PLACEHOLDERS.items() for each in found if each == placeholder]


WITHOUT_ARRAYS = {
    "a sieve": """
        def sieve(n):
            flags = [True] * n
            for i in range(2, n):
                flags[i * i :: i] = [False] * len(flags[i * i :: i])
            return sum(flags)
        print(sieve(100))
    """,
    "a cached recursion": """
        import functools
        @functools.lru_cache(maxsize=None)
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
    """,
    "a frozen dataclass": """
        from dataclasses import dataclass
        @dataclass(frozen=True)
        class Point: ...
        Point()
    """,
    "parsing": "a, b = map(int, input().split()); print(sorted([a, b], key=lambda x: -x), max(a, key=abs))",
    "a generator of random numbers": "import random; source = random.Random(0); source.random()",
    "a class of the user's": """
        class Account:
            def add(self, amount):
                self.total += amount
                setattr(self, "last", amount)
        Account().add(1)
    """,
}


@pytest.mark.parametrize("name", WITHOUT_ARRAYS)
def test_code_without_arrays_has_no_gate(name):
    assert gates_in(WITHOUT_ARRAYS[name]) == []


@pytest.mark.parametrize(
    ("source", "gate"),
    [
        ("import library; library.append(x)", "callee"),
        ("from library import len; len(x)", "callee"),
        ("from library import *; len(x)", "callee"),
        ("max(xs, key=score)", "callee"),
        ("class Job:\n    sort: object\njob.sort(x)", "callee"),
        ("items.append(x)", "methods"),
        ("key = 0\ndef change():\n    global key\n    key = x\ndata[key]", "target"),
        ("def get(key):\n    return data[key]\nget(0), print(get)", "target"),
        ("setattr(model, 'weights', x)", "target"),
    ],
)
def test_what_may_cross_has_a_gate(source, gate):
    assert gates_in(source) == [gate]


def test_a_librarys_cache_is_not_taken_for_pythons():
    assert gates_in("from library import cache\n@cache\ndef f(x): ...\nf(x)") == ["callee"] * 2
