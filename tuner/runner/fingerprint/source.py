"""Code as text that only changes when what it computes may have: no comments, annotations, printing or logging."""

import ast
import copy
import dis
import functools
import linecache
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any

from tuner.runner.capture.bytecode import (
    LOG_METHODS,
    PRINTERS,
    PURE_CALLS,
    code_objects,
    instructions,
    without_printing,
)

DISPLAYS = re.compile(
    r"(?i)(^|\.)_*(log|logger|logging|wandb|mlflow|tqdm|p?bar|progress|console|std(out|err)|getLogger\(.*\)|click|rich)(\.run)?$"
)
DISPLAY_METHODS = re.compile(r"log(_\w+)?|write|print|s?echo|flush|update|close|basicConfig|setLevel")
BOARD_METHODS = re.compile(r"add_(scalars?|text|histogram)|set_(description|postfix)(_str)?")
Definition = ast.FunctionDef | ast.AsyncFunctionDef


class _Stripper(ast.NodeTransformer):
    """`is_silent` knows the helpers that only print, and `matters` the printing that is a program's result."""

    def __init__(self, is_silent: Callable[[str], bool], matters: Callable[[ast.Call], bool] | None) -> None:
        self._is_silent, self._matters = is_silent, matters

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        if not isinstance(node, ast.Module) and getattr(node, "body", None) == []:
            node.body = [ast.Pass()]  # type: ignore[attr-defined]
        if isinstance(node, ast.Try) and not (node.handlers or node.finalbody):
            node.finalbody = [ast.Pass()]
        return node

    def visit_Pass(self, node: ast.Pass) -> None:
        return None

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.returns = None
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        if _name(node.func) == "trange":
            return ast.Call(ast.Name("range", ast.Load()), node.args, [])
        return node.args[0] if _name(node.func) == "tqdm" and node.args else node

    def visit_Expr(self, node: ast.Expr) -> Any:
        if isinstance(call := node.value, ast.Constant):
            return None
        if isinstance(call, ast.Call) and self._prints(call) and not (self._matters and self._matters(call)):
            return [ast.Expr(each) for part in [*call.args, *call.keywords] for each in _effects(self.visit(part))]
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> Any:
        return self._unless_empty(node, node.test)

    def visit_For(self, node: ast.For) -> Any:
        return self._unless_empty(node, node.iter) if isinstance(node.iter, ast.Call) else self.generic_visit(node)

    def _unless_empty(self, node: ast.If | ast.For, head: ast.expr) -> Any:
        self.generic_visit(node)
        return None if isinstance(node.body[0], ast.Pass) and not node.orelse and not any(_effects(head)) else node

    def _prints(self, call: ast.Call) -> bool:
        method = _name(call.func)
        if isinstance(call.func, ast.Name):
            to_file = any(k.arg == "file" and not DISPLAYS.search(ast.unparse(k.value)) for k in call.keywords)
            return (method in PRINTERS and not to_file) or self._is_silent(method)
        if not isinstance(call.func, ast.Attribute):
            return False
        owner = ast.unparse(call.func.value)
        is_dict = method == "update" and owner.lower().endswith("log")
        shows = DISPLAYS.search(owner) and DISPLAY_METHODS.fullmatch(method) and not is_dict
        return bool(shows or method in LOG_METHODS or method == "pprint" or BOARD_METHODS.fullmatch(method))


def _name(callee: ast.expr) -> str:
    return callee.id if isinstance(callee, ast.Name) else callee.attr if isinstance(callee, ast.Attribute) else ""


def _effects(node: ast.AST) -> Iterator[Any]:
    """The outermost parts of an expression that may change something."""
    is_impure = isinstance(node, ast.Call) and _name(node.func) not in PURE_CALLS
    if is_impure or isinstance(node, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await):
        yield node
    elif isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp | ast.IfExp | ast.BoolOp):
        yield from [node] if any(e for child in ast.iter_child_nodes(node) for e in _effects(child)) else ()
    else:
        for child in ast.iter_child_nodes(node):
            yield from _effects(child)


def _only_effects(*parts: ast.AST) -> list[ast.stmt]:
    return [ast.Expr(each) for part in parts for each in _effects(part)] or [ast.Pass()]


def _called_on(node: ast.AST) -> tuple[str, str]:
    """For a statement `name.method(...)`, the two names."""
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method))):
            return name, method
    return "", ""


def _is_bar(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Call) and _name(node.func) in ("tqdm", "trange")


class _Bars(ast.NodeTransformer):
    """Drops progress bars that have a name: `bar = tqdm(batches)`, then `for batch in bar`, loops over `batches`."""

    def __init__(self) -> None:
        self._bars: dict[str, ast.Call] = {}
        self.unplaced: set[ast.Call] = set()  # bars over something, which no loop has been seen to use

    def _bind(self, target: ast.AST | None, value: Any) -> bool:
        if is_bar := _is_bar(value) and isinstance(target, ast.Name | None):
            self._bars[getattr(target, "id", "no name")] = value
            self.unplaced |= {value} if value.args else set()
        return is_bar

    def visit_Assign(self, node: ast.Assign) -> Any:
        return ast.Pass() if self._bind(node.targets[0], node.value) else self.generic_visit(node)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Any:
        return self.visit(ast.Name(node.target.id, ast.Load())) if self._bind(node.target, node.value) else node

    def visit_With(self, node: ast.With) -> Any:
        node.items = [item for item in node.items if not self._bind(item.optional_vars, item.context_expr)]
        self.generic_visit(node)
        return node if node.items else node.body

    def visit_Expr(self, node: Any) -> Any:
        if _called_on(node)[0] in self._bars:
            return _only_effects(*node.value.args, *node.value.keywords)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> Any:
        if isinstance(node.ctx, ast.Store):
            self._bars.pop(node.id, None)
        self.unplaced -= {self._bars.get(node.id)}
        return copy.deepcopy(self._bars.get(node.id, node))


def _tallies(nodes: list[ast.AST]) -> set[str]:
    """The locals that only ever start as a number or a new list, so that adding to them changes nothing else."""
    stores = Counter(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    for node in nodes:
        match node:
            case ast.arg(name):
                stores[name] += 1
            case ast.AugAssign(ast.Name(name)):
                stores[name] -= 1
            case ast.Assign(targets, value) if re.fullmatch(r"[-\d.,()\[\] ]+", ast.unparse(value)):
                stores.subtract(name for target in targets for name in _names_in(target))
    return {name for name, others in stores.items() if not others}


def _names_in(target: ast.AST) -> list[str]:
    """What an assignment binds. An attribute or an item is given as ""."""
    if isinstance(target, ast.Tuple):
        return [name for each in target.elts for name in _names_in(each)]
    return [target.id if isinstance(target, ast.Name) else ""]


class _Unread(ast.NodeTransformer):
    """Drops the locals that only printing read, such as a start time, a running loss or a batch's index."""

    def __init__(self, function: ast.AST) -> None:
        nodes = list(ast.walk(function))
        tallies = _tallies(nodes)
        reads = Counter(node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store))
        reads.subtract(name for name, method in map(_called_on, nodes) if method == "append" and name in tallies)
        added_to = {name for node in nodes if isinstance(node, ast.AugAssign) for name in _names_in(node.target)}
        self._read = {"", *+reads, *(added_to - tallies)}
        self._read |= {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}

    def _is_unread(self, *targets: ast.AST) -> bool:
        return self._read.isdisjoint(["locals", *(name for target in targets for name in _names_in(target))])

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        return node

    def visit_Assign(self, node: ast.Assign) -> Any:
        return _only_effects(node.value) if self._is_unread(*node.targets) else node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        return _only_effects(node.value) if self._is_unread(node.target) else node

    def visit_Expr(self, node: Any) -> Any:
        name, method = _called_on(node)
        return _only_effects(*node.value.args) if method == "append" and self._is_unread(ast.Name(name)) else node

    def visit_For(self, node: ast.For) -> Any:
        match node.target, node.iter:
            case ast.Tuple([index, item]), ast.Call(ast.Name("enumerate"), [items, *_]) if self._is_unread(index):
                node.target, node.iter = item, items
        return self.generic_visit(node)

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> Any:
        return ast.Pass() if _only_for_display(node, self._read) else node

    visit_ImportFrom = visit_Import


def _only_for_display(node: ast.AST, read: set[str]) -> bool:
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return False
    sources = [getattr(node, "module", None) or alias.name for alias in node.names]
    harmless = {"logging", "time", "datetime", "sys", "os", "pprint", "tqdm", "warnings", "wandb", "mlflow", "json"}
    unread = not read & {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    return unread and all(source.partition(".")[0] in harmless for source in sources)


def bare_function(code: CodeType, is_silent: Callable[[str], bool]) -> tuple[str, CodeType] | None:
    """The text, and what it compiles to. None if its source is not to hand, or has been edited since it ran."""
    linecache.checkcache(code.co_filename)
    node, compiled = _definitions("".join(linecache.getlines(code.co_filename))).get(
        (code.co_name, code.co_firstlineno), (None, None)
    )
    if node is None or compiled is None or _operands(compiled) != _operands(code):
        return None
    node = copy.deepcopy(node)
    node.name, node.decorator_list = "_", []  # a decorator holds the space, or is met as a function of its own
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)  # their values are what counts
    text = _strip(node, is_silent)
    outer = ast.parse(f"def outer({', '.join(code.co_freevars)}): pass")
    outer.body[0].body = [node]  # type: ignore[attr-defined]
    return text, list(code_objects(compile(ast.fix_missing_locations(outer), "", "exec", dont_inherit=True)))[2]


def _strip(
    function: Definition, is_silent: Callable[[str], bool], matters: Callable[[ast.Call], bool] | None = None
) -> str:
    """In place, and again until nothing more goes, since dropping one statement may leave another unread."""
    if not matters:  # a program's bar may show its result
        (bars := _Bars()).visit(function)
        function.body[:0] = [ast.Expr(bar) for bar in sorted(bars.unplaced, key=ast.unparse)]
    text = ""
    while text != (text := _text(_Stripper(is_silent, matters).visit(_Unread(function).visit(function)))):
        pass
    return text


def _text(node: ast.AST) -> str:
    return ast.unparse(ast.fix_missing_locations(node))


def does_nothing(text: str) -> bool:
    return text.endswith("):\n    pass")


@functools.lru_cache(64)
def _definitions(source: str) -> dict[tuple[str, int], tuple[Definition, CodeType | None]]:
    try:
        tree = ast.parse(source)
        module = compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}
    compiled = {(code.co_name, code.co_firstlineno): code for code in code_objects(module)}
    nodes = (node for node in ast.walk(tree) if isinstance(node, Definition))
    keyed = {(node.name, [*node.decorator_list, node][0].lineno): node for node in nodes}
    return {key: (node, compiled.get(key)) for key, node in keyed.items()}


def _operands(code: CodeType) -> list[str]:
    """What is the same whether a function is compiled with its file or, as in a notebook, alone."""
    steps = (step for inner in code_objects(code) for step in instructions(inner))
    return [_operand(step) for step in steps if step.opcode in _MEANINGFUL or step.opname in _OTHER_OPERANDS]


_MEANINGFUL = {*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare}
_OTHER_OPERANDS = {"BINARY_OP", "CONTAINS_OP", "IS_OP", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"}


def _operand(step: dis.Instruction) -> str:
    if step.opcode in dis.hasjrel or isinstance(step.argval, CodeType):
        return ""
    return repr(sorted(map(repr, step.argval)) if isinstance(step.argval, frozenset) else step.argval)


def bare_bytecode(code: CodeType) -> str:
    """For a lambda, or a function that was typed at a prompt."""
    return repr(
        [
            (
                inner.co_varnames[: inner.co_argcount],
                [(s.opname, _operand(s)) for s in without_printing(instructions(inner))],
            )
            for inner in code_objects(code)
        ]
    )


def bare_file(path: Path, matters: Callable[[ast.Call], bool] | None = None) -> bytes:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return path.read_bytes()
    for function in [node for node in ast.walk(tree) if isinstance(node, Definition)]:
        _strip(function, lambda _: False, matters)
    _Stripper(lambda _: False, matters).visit(tree)
    read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    tree.body = [node for node in tree.body if not _only_for_display(node, read)]
    return _text(tree).encode()
