"""Putting gates into the user's code, wherever an array may cross to a library.

    f(x)                ->  (callee @ f)(x)
    obj.append(x)       ->  (methods @ obj).append(x)
    obj[key], obj.a = x ->  (target @ obj)[key], (target @ obj).a = x
    max(xs, key=f)      ->  max(xs, key=callee @ f)
    type(x)             ->  type @ x
    return x            ->  return (returned @ (x,))[0]

`engine/gates.pyx` has the gates. A tree cannot hold them, so each is a string here, which `units` replaces in
the compiled code. The call stays where it was, so `super()`, `locals()` and `stacklevel` work. No name is
added, every node keeps its position, and annotations and patterns are left alone.

Only a function that a library has been given needs gates on its results, so those are in a second version.
"""

import ast
import sys
from typing import TypeVar

from gputensor.engine.gates import NAMES
from gputensor.runner.inference import Facts, root_of
from gputensor.runner.scopes import Comprehension, Function

#: The string that stands for each gate, by its name.
PLACEHOLDERS = {name: f"\0gputensor's {name} gate" for name in NAMES}
_LEFT_ALONE = {"annotation", "returns", "type_params", "pattern"}
# NumPy's compiled code calls these, and insists on an ndarray.
_HANDING_OVER = {"__array__"}
# The builtins that work on their first argument, and with them those that call their `key`.
_CALLING_FIRST = {"filter", "map", "setattr"}
_CALLING = {*_CALLING_FIRST, "max", "min", "sorted"}
# These would go through an array an element at a time, so their gates do that for them.
_FOLDING = {"max", "min", "sum"}

N = TypeVar("N", bound=ast.AST)


def _gate(name: str, value: ast.expr) -> ast.expr:
    gate = ast.copy_location(ast.Constant(PLACEHOLDERS[name]), value)
    if name not in ("returned", "handed"):
        return ast.copy_location(ast.BinOp(gate, ast.MatMult(), value), value)
    # An operator cannot give `NotImplemented`, which a function may return. So it goes in a tuple.
    packed = ast.BinOp(gate, ast.MatMult(), ast.Tuple([value], ast.Load()))
    unpacked = ast.copy_location(ast.Subscript(packed, ast.Constant(0), ast.Load()), value)
    for node in (packed, packed.right, unpacked.slice):
        ast.copy_location(node, value)
    return unpacked


def _may_take_much(key: ast.expr) -> bool:
    """Whether a subscript looks like one that reads a large part of a library's data."""
    if type(key) is ast.Tuple:
        return not key.elts or any(type(each) is ast.Slice or _may_take_much(each) for each in key.elts)
    if type(key) is ast.Slice:
        return key.lower is None and key.upper is None
    return type(key) is ast.Constant and key.value is ...


class _Rewriter:
    """It changes a tree in place. Each node is judged before its parts are changed."""

    def __init__(self, tree: ast.AST, is_main: bool, has_returns: bool) -> None:
        self._facts, self._has_returns = Facts(tree, is_main), has_returns
        self._scope = self._facts.scopes[tree]

    def visit(self, node: N) -> N:
        return getattr(self, f"_{type(node).__name__}", self._parts)(node)  # type: ignore[no-any-return]

    def _parts(self, node: N, *names: str) -> N:
        for name in names or node._fields:
            value = None if name in _LEFT_ALONE else getattr(node, name, None)
            if type(value) is list:
                value[:] = [self.visit(each) if isinstance(each, ast.AST) else each for each in value]
            elif isinstance(value, ast.AST):
                setattr(node, name, self.visit(value))
        return node

    def _within(self, node: N, *names: str) -> N:
        outer, self._scope = self._scope, self._facts.scopes[node]
        self._parts(node, *names)
        self._scope = outer
        return node

    def _unchanged(self, node: N) -> N:
        return node

    _Constant = _Name = _TypeAlias = _unchanged

    def _decorator(self, node: ast.expr) -> ast.expr:
        """One in which no library has a part keeps its form, since calls of what it decorates go by that."""
        if self._facts.passes_calls_on(node, self._scope):
            return node
        is_passive = self._facts.is_passive(getattr(node, "func", node), self._scope)
        is_standard = is_passive and (type(node) is not ast.Call or self._is_imported(node.func))
        return self.visit(node) if is_standard else _gate("callee", self.visit(node))

    def _is_imported(self, node: ast.expr) -> bool:
        return any(each.kind == "import" for each in self._facts.bindings(root_of(node), self._scope))

    def _definition(self, node: Function | ast.ClassDef) -> ast.AST:
        node.decorator_list = [self._decorator(each) for each in node.decorator_list]
        self._parts(node, "args", "bases", "keywords")
        return self._within(node, "body")

    _FunctionDef = _AsyncFunctionDef = _ClassDef = _definition

    def _Lambda(self, node: ast.Lambda) -> ast.AST:
        self._within(self._parts(node, "args"), "body")
        node.body = _gate("returned", node.body) if self._has_returns else node.body
        return node

    def _comprehension_of(self, node: Comprehension) -> ast.AST:
        first = node.generators[0]
        source, first.iter = self.visit(first.iter), ast.Constant(None)
        self._within(node)
        first.iter = source
        return node

    _ListComp = _SetComp = _DictComp = _GeneratorExp = _comprehension_of

    def _result(self, node: ast.Return | ast.Yield | ast.YieldFrom) -> ast.AST:
        if node.value is not None:
            is_handed = getattr(self._scope.node, "name", "") in _HANDING_OVER
            node.value = self.visit(node.value)
            if is_handed or self._has_returns:
                node.value = _gate("handed" if is_handed else "returned", node.value)
        return node

    _Return = _Yield = _YieldFrom = _result

    def _target(self, node: ast.expr, is_inert: bool) -> ast.expr:
        """A subscript, or an attribute to set. What is stored `is_inert` if no array can be in it."""
        if not isinstance(node, (ast.Subscript, ast.Attribute)):
            return self.visit(node)
        if isinstance(node, ast.Subscript):
            is_inert &= self._facts.is_inert(node.slice, self._scope)
            is_inert &= not (type(node.ctx) is ast.Load and _may_take_much(node.slice))
        needs_gate = not (is_inert or self._facts.is_holder(node.value, self._scope))
        self._parts(node)
        node.value = _gate("target", node.value) if needs_gate else node.value
        return node

    def _Subscript(self, node: ast.Subscript) -> ast.AST:
        return self._target(node, type(node.ctx) is not ast.Store)

    def _Attribute(self, node: ast.Attribute) -> ast.AST:
        is_class = node.attr == "__class__" and type(node.ctx) is ast.Load
        if is_class and not self._facts.is_holder(node.value, self._scope):
            return ast.copy_location(_gate("class", self.visit(node.value)), node)
        return self._target(node, type(node.ctx) is not ast.Store)

    def _Assign(self, node: ast.Assign) -> ast.AST:
        is_inert = self._facts.is_inert(node.value, self._scope)
        node.targets = [self._target(each, is_inert) for each in node.targets]
        return self._parts(node, "value")

    def _AugAssign(self, node: ast.AugAssign) -> ast.AST:
        # What is stored is the old value, changed in place, or a number.
        node.target = self._target(node.target, True)  # type: ignore[assignment]
        return self._parts(node, "value")

    def _gate_for(self, node: ast.Call) -> str | None:
        facts, scope, callee = self._facts, self._scope, node.func
        root = root_of(callee)
        if facts.builtin(callee, scope) in _FOLDING and len(node.args) == 1 and not node.keywords:
            is_known = type(node.args[0]) is ast.GeneratorExp or facts.is_holder(node.args[0], scope)
            return None if is_known else "callee"
        if facts.is_passive(callee, scope) or facts.builtin(callee, scope) == "super":
            return None
        if type(callee) is not ast.Attribute:
            return "callee"
        if getattr(root, "id", "").startswith("@pytest"):  # what pytest has added, to explain an assertion
            return None
        is_inherited = facts.builtin(getattr(root, "func", root), scope) == "super"
        if callee.attr not in facts.usual_methods or self._is_imported(callee) or is_inherited:
            return "callee"
        given = [*node.args, *(each.value for each in node.keywords)]
        if facts.is_holder(callee.value, scope) or all(facts.is_inert(each, scope) for each in given):
            return None
        return "methods"

    def _gate_an_argument(self, node: ast.Call) -> bool:
        """Gate what a builtin calls, or sets an attribute of. That is cheaper than a gate on the builtin."""
        facts, scope = self._facts, self._scope
        name = facts.builtin(node.func, scope)
        key = next((each for each in node.keywords if each.arg == "key"), None)
        if key is None and not (
            name in _CALLING_FIRST and node.args and type(node.args[0]) is not ast.Starred
        ):
            return False
        given = node.args[0] if key is None else key.value
        if name == "setattr":
            gate = None if facts.is_holder(given, scope) else "target"
        else:
            gate = None if type(given) is ast.Lambda or facts.is_passive(given, scope) else "callee"
        self._parts(node)
        if gate and key is None:
            node.args[0] = _gate(gate, node.args[0])
        elif gate and key is not None:
            key.value = _gate(gate, key.value)
        return True

    def _may_resize_an_ndarray(self, node: ast.Call) -> bool:
        """From Python 3.14, `x.resize(n)` fails if anything but `x` refers to the array, as a gate would."""
        match node.func:
            case ast.Attribute(value=ast.Name(), attr="resize") if sys.version_info >= (3, 14):
                is_other = "resize" in self._facts.usual_methods or self._is_imported(node.func)
                is_other |= any(type(each) is ast.Starred for each in node.args)
                return not (is_other or any(keyword.arg != "refcheck" for keyword in node.keywords))
        return False

    def _Call(self, node: ast.Call) -> ast.AST:
        if self._may_resize_an_ndarray(node):  # so the gates go on its arguments
            node.args = [_gate("handed", each) for each in self._parts(node).args]
            return node
        if self._facts.builtin(node.func, self._scope) == "type":
            if len(node.args) == 1 and type(node.args[0]) is not ast.Starred and not node.keywords:
                return ast.copy_location(_gate("type", self.visit(node.args[0])), node)
            return self._parts(node)  # a class takes its module from the calling frame
        if self._facts.builtin(node.func, self._scope) in _CALLING and self._gate_an_argument(node):
            return node
        gate, callee = self._gate_for(node), node.func
        is_method = type(callee) is ast.Attribute and self._is_compiled_as_method(node, callee)
        self._parts(node)
        if gate == "methods" and type(callee) is ast.Attribute:
            callee.value = _gate(gate, callee.value)
        elif gate:
            node.func = _gate(gate, node.func)
            if is_method and type(callee) is ast.Attribute and callee.lineno != callee.end_lineno:
                # Python puts such a call on the line of the method's name.
                for each in (node, node.func):
                    each.lineno = callee.end_lineno or 0
                    each.col_offset = max((callee.end_col_offset or 0) - len(callee.attr), 0)
        return node

    def _is_compiled_as_method(self, node: ast.Call, callee: ast.Attribute) -> bool:
        is_unpacking = any(type(x) is ast.Starred for x in node.args) or any(not x.arg for x in node.keywords)
        bindings = self._facts.bindings(callee.value, self._scope)
        return not (is_unpacking or any(each.kind == "import" for each in bindings))


def rewrite(tree: N, is_main: bool, has_returns: bool) -> N:
    """Put the gates into a tree. Nothing outside the main module calls its functions, if it `is_main`."""
    return _Rewriter(tree, is_main, has_returns).visit(tree)
