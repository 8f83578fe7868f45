"""Reading a module's syntax tree for every way in which each of its names gets a value."""

import ast
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Binding(NamedTuple):
    """One way in which a name gets a value.

    `kind` is "value" for that of the expression `node`, and "item" for one of its items. It is "definition"
    for a `def` or a `class`, and "import" from the module called `node`. It is "parameter" of the function
    `node`, and "unknown" for anything else.
    """

    kind: str
    node: ast.AST | str | None = None
    #: Where the names in `node` are looked up.
    scope: "Scope | None" = None


@dataclass(eq=False)
class Scope:
    node: ast.AST
    parent: "Scope | None"
    bindings: defaultdict[str, list[Binding]] = field(default_factory=lambda: defaultdict(list))
    #: The names that are declared `global` or `nonlocal`.
    outer: set[str] = field(default_factory=set)
    #: What it returns. None stands for what a generator or a coroutine does.
    results: list[ast.expr | None] = field(default_factory=list)

    def owner(self, name: str) -> "Scope | None":
        """The scope of the variable that a name means here. None for a builtin, or one that is not known."""
        scope: Scope | None = self
        while scope and not (
            name in scope.bindings and (scope is self or type(scope.node) is not ast.ClassDef)
        ):
            scope = scope.parent
        return scope


class Reader(ast.NodeVisitor):
    """Finds a module's scopes, with their bindings."""

    def __init__(self, tree: ast.AST) -> None:
        self.scope = self.module = Scope(tree, None)
        self.scopes = {tree: self.scope}
        #: The calls of each bare name, and how often it is read in all.
        self.calls: defaultdict[str, list[tuple[ast.Call, Scope]]] = defaultdict(list)
        self.reads = Counter[str]()
        self.stored_attributes: set[str] = set()
        #: The modules that all names are imported from.
        self.star_imports: list[str] = []
        self.visit(tree)
        for scope in self.scopes.values():
            for name in scope.outer & scope.bindings.keys() if scope.parent else ():
                bindings = scope.bindings.pop(name)
                for outer in {scope.owner(name) or self.module, self.module}:
                    outer.bindings[name] += bindings

    def _bind(self, name: str | None, kind: str = "unknown", node: ast.AST | str | None = None) -> None:
        if name is not None:
            self.scope.bindings[name].append(Binding(kind, node, self.scope))

    def _assign(self, target: ast.expr, kind: str, value: ast.expr) -> None:
        if type(target) is ast.Name:
            return self._bind(target.id, kind, value)
        if isinstance(target, (ast.Tuple, ast.List)):
            if kind == "value" and type(value) is ast.Tuple and len(value.elts) == len(target.elts):
                if not any(type(each) is ast.Starred for each in (*value.elts, *target.elts)):
                    for each, item in zip(target.elts, value.elts, strict=True):
                        self._assign(each, kind, item)
                    return
            elif kind == "item" and type(value) is ast.Call and getattr(value.func, "id", "") == "enumerate":
                self._assign(target.elts[0], "value", ast.Call(ast.Name("len"), [], []))
                return self._visit_all(target.elts[1:])
        self.visit(target)

    def _visit_all(self, nodes: list[ast.AST] | list[ast.expr] | list[ast.stmt]) -> None:
        for node in nodes:
            self.visit(node)

    def _enter(self, node: ast.AST) -> None:
        self.scope = self.scopes[node] = Scope(node, self.scope)

    def _leave(self) -> None:
        self.scope = self.scope.parent or self.module

    def visit_Name(self, node: ast.Name) -> None:
        if type(node.ctx) is ast.Load:
            self.reads[node.id] += 1
        elif type(node.ctx) is ast.Store:
            self._bind(node.id)

    def visit_Constant(self, node: ast.Constant) -> None:
        """There is nothing in one."""

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if type(node.ctx) is ast.Store:
            self.stored_attributes.add(node.attr)
        self.visit(node.value)

    def visit_Call(self, node: ast.Call) -> None:
        if type(node.func) is ast.Name:
            self.calls[node.func.id].append((node, self.scope))
        self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> None:
        self.visit(node.value)
        for target in node.targets:
            self._assign(target, "value", node.value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is None:
            return self.visit(node.target)
        self.visit(node.value)
        self._assign(node.target, "value", node.value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self.visit(node.value)
        old = ast.Name(node.target.id) if type(node.target) is ast.Name else node.target
        self._assign(node.target, "value", ast.BinOp(old, node.op, node.value))

    def visit_NamedExpr(self, node: ast.NamedExpr) -> None:
        self.visit(node.value)
        scope = self.scope
        while isinstance(scope.node, Comprehension) and scope.parent:
            scope = scope.parent
        scope.bindings[node.target.id].append(Binding("value", node.value, self.scope))

    def visit_For(self, node: ast.For) -> None:
        self._assign(node.target, "item", node.iter)
        self._visit_all([node.iter, *node.body, *node.orelse])

    def _visit_comprehension(self, node: Comprehension) -> None:
        first, outer = node.generators[0], self.scope
        self.visit(first.iter)
        self._enter(node)
        for each in node.generators:
            self._assign(each.target, "item", each.iter)
            if each is first:  # which is worked out before the comprehension begins
                for bindings in self.scope.bindings.values():
                    bindings[:] = [binding._replace(scope=outer) for binding in bindings]
            self._visit_all(each.ifs if each is first else [each.iter, *each.ifs])
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        self._visit_all([*filter(None, results)])  # `{**each for each in dicts}` has no value
        self._leave()

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_comprehension

    def _visit_function(self, node: Function | ast.Lambda) -> None:
        given = node.args
        self._visit_all([*filter(None, [*given.defaults, *given.kw_defaults])])
        if not isinstance(node, ast.Lambda):
            self._visit_all(node.decorator_list)
            self._bind(node.name, "definition", node)
        self._enter(node)
        for each in (*given.posonlyargs, *given.args, *given.kwonlyargs):
            self._bind(each.arg, "parameter", node)
        for rest in filter(None, (given.vararg, given.kwarg)):
            self._bind(rest.arg, "value", ast.List([ast.Name("")]))
        if isinstance(node, ast.AsyncFunctionDef):
            self.scope.results.append(None)
        self._visit_all([node.body] if isinstance(node, ast.Lambda) else node.body)
        self._leave()

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = _visit_function

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self._visit_all([*node.decorator_list, *node.bases, *node.keywords])
        self._bind(node.name, "definition", node)
        self._enter(node)
        self._visit_all(node.body)
        self._leave()

    def _visit_result(self, node: ast.Return | ast.Yield | ast.YieldFrom) -> None:
        self.scope.results.append(node.value or ast.Constant(None) if type(node) is ast.Return else None)
        self.generic_visit(node)

    visit_Return = visit_Yield = visit_YieldFrom = _visit_result

    def visit_Import(self, node: ast.Import) -> None:
        for each in node.names:
            self._bind(each.asname or each.name.partition(".")[0], "import", each.name)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = "." * node.level + (node.module or "")
        for each in node.names:
            if each.name == "*":
                self.star_imports.append(module)
            else:
                self._bind(each.asname or each.name, "import", module)

    def _visit_declaration(self, node: ast.Global | ast.Nonlocal) -> None:
        self.scope.outer.update(node.names)

    visit_Global = visit_Nonlocal = _visit_declaration

    def _visit_capture(
        self, node: ast.ExceptHandler | ast.MatchAs | ast.MatchStar | ast.MatchMapping
    ) -> None:
        self._bind(node.rest if isinstance(node, ast.MatchMapping) else node.name)
        self.generic_visit(node)

    visit_ExceptHandler = visit_MatchAs = visit_MatchStar = visit_MatchMapping = _visit_capture
