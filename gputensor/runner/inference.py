"""What is sure about a module's expressions, so that code which touches no array needs few gates.

A value is *plain* if no array can be in it, now or later: a number, a string, a range, a tuple of those. It
is a *holder* if it is one of Python's containers, or of a class that is all the user's own. A variable is so
if every value that it is given is. That is found by assuming it of all, and striking out those that fail.

A parameter's values are known where every call of its function can be seen: in the main module, and for a
function within another.
"""

import ast
import builtins
import collections
import random
import re
import sys
from collections.abc import Callable, Iterator

from gputensor.runner.scopes import Binding, Function, Reader, Scope

# Python's own names that may call what they are given, put it on a library's object, or return a new ndarray.
_ACTIVE_BUILTINS = {"filter", "map", "setattr", "super", "type"}
_ACTIVE_MODULES = {
    "asyncio",
    "concurrent",
    "ctypes",
    "functools",
    "importlib",
    "multiprocessing",
    "pickle",
    "sqlite3",
    "threading",
}
_ACTIVE_FUNCTIONS = {"accumulate", "starmap"}
_ALWAYS_PLAIN = {"bin", "bool", "chr", "complex", "float", "format", "hash", "hex", "id", "input", "int"}
_ALWAYS_PLAIN |= {"isinstance", "len", "ord", "range", "repr", "str"}
_PLAIN_FOR_PLAIN = {"abs", "divmod", "max", "min", "pow", "reversed", "round", "sum"}
_PLAIN_MODULES = {"cmath", "time"}
_MAKING_HOLDERS = {"bytearray", "dict", "frozenset", "list", "set", "sorted", "tuple"}
_CONTAINERS = (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.ListComp, ast.SetComp, ast.DictComp)
_HOLDERS = (list, dict, set, str, collections.deque, collections.Counter, random.Random, re.Pattern, re.Match)
_HOLDERS_METHODS = {name for kind in _HOLDERS for name in dir(kind) if name[0] != "_"}

Variable = tuple[Scope, str]
Test = Callable[[ast.AST, Scope], bool]


def _is_passive(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in sys.stdlib_module_names and package not in _ACTIVE_MODULES


def root_of(node: ast.AST) -> ast.AST:
    """What a chain of attributes begins with."""
    while type(node) is ast.Attribute:
        node = node.value
    return node


class Facts:
    def __init__(self, tree: ast.AST, is_main: bool) -> None:
        self._read, self._is_main = Reader(tree), is_main
        self.scopes = self._read.scopes
        self._has_foreign_names = not all(
            _is_passive(each) or each.startswith("numpy") for each in self._read.star_imports
        )
        classes = [scope for scope in self.scopes.values() if type(scope.node) is ast.ClassDef]
        defined = {name for scope in classes for name, each in scope.bindings.items() if self._are_own(each)}
        # Like a stored attribute, a field of a dataclass may be a library's function.
        fields = {
            name for scope in classes for name, each in scope.bindings.items() if not self._are_own(each)
        }
        #: The names of methods that are likely to be those of a holder.
        self.usual_methods = (_HOLDERS_METHODS | defined) - self._read.stored_attributes - fields
        variables = [(scope, name) for scope in self.scopes.values() for name in scope.bindings]
        functions = [(scope, "") for scope in self.scopes.values() if isinstance(scope.node, Function)]
        self._plain: set[Variable] = {*variables, *functions}
        self._holders: set[Variable] = {*variables, *functions}
        self._strike_out(self._plain, self.is_plain)
        self._strike_out(self._holders, self.is_holder)

    def _strike_out(self, assumed: set[Variable], test: Test) -> None:
        sources = {variable: [*self._sources(*variable)] for variable in assumed}
        while failed := {each for each in assumed if not all(self._passes(x, test) for x in sources[each])}:
            assumed -= failed

    def _passes(self, source: Binding, test: Test) -> bool:
        kind, node, scope = source
        if kind == "instance":
            return test == self.is_holder
        if not (isinstance(node, ast.AST) and scope):
            return False
        return test(node, scope) if kind == "value" else kind == "item" and self.is_plain(node, scope)

    def _sources(self, scope: Scope, name: str) -> Iterator[Binding]:
        """Where a variable's values come from. The name "" stands for a function's result."""
        if not name:
            yield from (Binding("value", each, scope) for each in scope.results)
        for binding in scope.bindings.get(name, ()):
            if binding.kind == "parameter" and isinstance(binding.node, Function):
                yield from self._arguments(binding.node, name)
            else:
                yield binding

    def _arguments(self, function: Function, name: str) -> Iterator[Binding]:
        outer = self.scopes[function].parent
        assert outer is not None
        given = function.args
        places = [each.arg for each in (*given.posonlyargs, *given.args)]
        if type(outer.node) is ast.ClassDef:
            is_self = [name] == places[:1] and all(
                ast.unparse(x) == "property" for x in function.decorator_list
            )
            yield Binding("instance" if is_self and self._is_own_class(outer.node) else "unknown")
            return
        calls = self._read.calls[function.name]
        is_closed = (self._is_main or outer.parent) and 0 < len(calls) == self._read.reads[function.name]
        if not is_closed or function.decorator_list:
            yield Binding("unknown")
            return
        defaults = dict(zip(places[::-1], given.defaults[::-1], strict=False))
        defaults |= {each.arg: x for each, x in zip(given.kwonlyargs, given.kw_defaults, strict=True) if x}
        for call, scope in calls:
            named = {each.arg: each.value for each in call.keywords} | dict(
                zip(places, call.args, strict=False)
            )
            if None in named or any(type(each) is ast.Starred for each in call.args):
                yield Binding("unknown")
            else:
                yield Binding(
                    "value", *((named[name], scope) if name in named else (defaults.get(name), outer))
                )

    def bindings(self, node: ast.AST, scope: Scope) -> list[Binding]:
        """Those of the variable that an expression names, if it does. A builtin has none."""
        owner = scope.owner(node.id) if type(node) is ast.Name else None
        return owner.bindings[node.id] if owner and type(node) is ast.Name else []

    def builtin(self, node: ast.AST, scope: Scope) -> str:
        """The name of the builtin that an expression is, or ""."""
        if type(node) is not ast.Name or scope.owner(node.id) or self._has_foreign_names:
            return ""
        return node.id if hasattr(builtins, node.id) else ""

    def _is_own_class(self, node: ast.ClassDef, depth: int = 0) -> bool:
        """Whether no library has a part in it."""
        scope = self.scopes[node].parent or self._read.module
        parts = [*node.bases, *node.decorator_list, *(each.value for each in node.keywords)]
        parts = [getattr(each, "func", each.value if type(each) is ast.Subscript else each) for each in parts]
        return depth < 8 and all(self.is_passive(each, scope, depth + 1) for each in parts)

    def _are_own(self, bindings: list[Binding], depth: int = 0) -> bool:
        """Whether each defines a function, or a class, in which no library has a part."""
        return all(
            self._is_own_class(node, depth)
            if isinstance(node, ast.ClassDef)
            else kind == "definition"
            and isinstance(node, Function)
            and all(self.passes_calls_on(each, scope or self._read.module) for each in node.decorator_list)
            for kind, node, scope in bindings
        )

    def passes_calls_on(self, decorator: ast.expr, scope: Scope) -> bool:
        """Whether a decorator leaves a function's arguments and results as they are."""
        name = ast.unparse(decorator := getattr(decorator, "func", decorator))
        is_cache = name.endswith("cache") and self._all_from(decorator, scope, {"functools"})
        return is_cache or name in ("classmethod", "staticmethod")

    def is_passive(self, node: ast.AST, scope: Scope, depth: int = 0) -> bool:
        """Whether it is a callable that surely needs no gate: the user's own, or one of Python's."""
        if not (bindings := self.bindings(root_of(node), scope)):
            return self.builtin(root_of(node), scope) not in {"", *_ACTIVE_BUILTINS}
        if all(kind == "import" and _is_passive(module) for kind, module, _ in bindings):
            return getattr(node, "attr", getattr(node, "id", "")) not in _ACTIVE_FUNCTIONS
        return type(node) is ast.Name and self._are_own(bindings, depth)

    def _all_from(self, node: ast.AST, scope: Scope, modules: set[str]) -> bool:
        bindings = self.bindings(root_of(node), scope)
        return bool(bindings) and all(kind == "import" and module in modules for kind, module, _ in bindings)

    def _returns(self, callee: ast.AST, scope: Scope, assumed: set[Variable]) -> bool:
        """Whether it names functions of the user's, whose results are among those assumed."""
        nodes = [node for _, node, _ in self.bindings(callee, scope)]
        is_own = bool(nodes) and self._are_own(self.bindings(callee, scope))
        return is_own and all(
            assumed is self._holders if isinstance(node, ast.ClassDef) else (self.scopes[node], "") in assumed  # type: ignore[index]
            for node in nodes
        )

    def is_plain(self, node: ast.AST, scope: Scope) -> bool:
        match node:
            case ast.Constant() | ast.JoinedStr() | ast.Slice() | ast.UnaryOp(op=ast.Not()):
                return True
            case ast.Name():
                return (scope.owner(node.id), node.id) in self._plain
            case ast.Compare(ops=[ast.Is() | ast.IsNot() | ast.In() | ast.NotIn()]):
                return True
            case ast.BinOp(left=ast.Constant(value=str()), op=ast.Mod()):
                return True
            case ast.IfExp():
                parts = [node.body, node.orelse]
            case ast.Subscript():
                parts = [node.value]
            case ast.BinOp() | ast.UnaryOp() | ast.BoolOp() | ast.Compare() | ast.Tuple():
                parts = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
            case ast.Call(func=callee):
                name = self.builtin(callee, scope)
                if name in _ALWAYS_PLAIN or self._all_from(callee, scope, _PLAIN_MODULES):
                    return True
                if name not in _PLAIN_FOR_PLAIN and not self._all_from(callee, scope, {"math"}):
                    return self._returns(callee, scope, self._plain)
                parts = [*node.args, *(each.value for each in node.keywords)]
                return (not name and ast.unparse(callee).rpartition(".")[2] != "prod") or all(
                    self.is_plain(each, scope) for each in parts
                )
            case _:
                return False
        return all(self.is_plain(each, scope) for each in parts)

    def is_inert(self, node: ast.AST, scope: Scope) -> bool:
        """Whether it is plain, or a new container of what is."""
        if isinstance(node, (ast.List, ast.Tuple, ast.Set)):
            return all(self.is_inert(each, scope) for each in node.elts)
        return self.is_plain(node, scope)

    def is_holder(self, node: ast.AST, scope: Scope) -> bool:
        """It may also be plain."""
        match node:
            case ast.Name():
                return (scope.owner(node.id), node.id) in self._holders or self.is_plain(node, scope)
            case ast.BinOp(op=ast.Mult() | ast.Add()):
                return self.is_holder(node.left, scope) and self.is_holder(node.right, scope)
            case ast.Subscript(slice=ast.Slice()):
                return self.is_holder(node.value, scope)
            case ast.Call(func=callee) if not self.is_plain(node, scope):
                is_new = self.builtin(callee, scope) in _MAKING_HOLDERS
                return (
                    is_new
                    or self._all_from(callee, scope, {"collections"})
                    or self._returns(callee, scope, self._holders)
                )
        return isinstance(node, _CONTAINERS) or self.is_plain(node, scope)
