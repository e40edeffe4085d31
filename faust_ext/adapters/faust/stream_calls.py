"""Reads from a body's source which methods it calls on its stream, and with what.

``ext check`` may not run a body, so this is all that it can know. It follows the stream through
local names and into the functions that are given it, and says so where it loses track.
"""

import ast
import builtins
import contextlib
import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType, MethodType

from faust.types.models import FieldDescriptorT

#: A value that only running the body would show.
UNKNOWN = object()
#: A lambda.
FUNCTION = object()
_STREAM = object()
_DEEPEST = 8
#: The methods that give a stream. The others give an iterator, or nothing.
_CHAINED = {
    "group_by",
    "through",
    "filter",
    "flat_map",
    "echo",
    "noack",
    "clone",
    "combine",
    "join",
}
_BRANCHING = (ast.If, ast.IfExp, ast.BoolOp, ast.Match, ast.For, ast.While, ast.ExceptHandler)
_NESTED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
#: What takes a stream in without calling its methods.
_CONSUMING = (ast.AsyncFor, ast.comprehension, ast.Expr, ast.Compare, ast.FormattedValue)


@dataclass(frozen=True)
class StreamCall:
    """One call of a stream's method."""

    method: str
    args: Sequence[object]
    #: What a ``**`` passes is under None.
    keywords: Mapping[str | None, object]
    #: False under a condition, in a loop or in a nested function.
    certain: bool


@dataclass
class StreamCalls:
    """In the order in which they would run."""

    calls: list[StreamCall] = field(default_factory=list)
    #: Whether the stream goes somewhere that could not be read, so that there may be more.
    incomplete: bool = False


def stream_calls(body: Callable[..., object]) -> StreamCalls:
    found = StreamCalls()
    _follow(body, [_STREAM], {}, found, depth=0, certain=True)
    return found


def _follow(
    callee: object,
    args: Sequence[object],
    keywords: Mapping[str, object],
    found: StreamCalls,
    *,
    depth: int,
    certain: bool,
) -> object:
    """Read a function that is given the stream, and return what it would."""
    if isinstance(callee, MethodType):
        args, callee = [callee.__self__, *args], callee.__func__
    function = inspect.unwrap(callee) if isinstance(callee, FunctionType) else None
    if isinstance(callee, FunctionType) and function is not callee:  # a decorator's wrapper
        found.incomplete |= not {"group_by", "through"}.isdisjoint(callee.__code__.co_names)
    if isinstance(function, FunctionType) and depth < _DEEPEST:
        with contextlib.suppress(OSError, SyntaxError, TypeError):
            node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
            bound = inspect.signature(function).bind(*args, **keywords)
            bound.apply_defaults()
            # In *args or **kwargs the stream would have no name to follow.
            named = any(value is _STREAM for value in bound.arguments.values())
            if named and getattr(node, "name", None) == function.__code__.co_name:
                assert isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
                return _Reader(function, bound.arguments, found, depth, certain).read(node.body)
    found.incomplete = True
    return UNKNOWN


def _names_of(function: FunctionType) -> dict[str, object]:
    code = function.__code__
    names = {**vars(builtins), **function.__globals__}
    names |= dict.fromkeys((*code.co_varnames, *code.co_cellvars, *code.co_freevars), UNKNOWN)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            names[name] = cell.cell_contents
    return names


def _attribute(owner: object, name: str) -> object:
    """Without running a property, or any other code of the app."""
    if owner is UNKNOWN:
        return UNKNOWN
    value = inspect.getattr_static(owner, name, UNKNOWN)
    if isinstance(value, staticmethod):
        return value.__func__
    if isinstance(value, FunctionType):
        is_method = inspect.getattr_static(type(owner), name, None) is value
        return MethodType(value, owner) if is_method else value
    is_computed = hasattr(type(value), "__get__") and not isinstance(value, FieldDescriptorT)
    return UNKNOWN if is_computed else value


class _Reader:
    """Goes through one function, and keeps the values of its names as far as they are known."""

    def __init__(
        self,
        function: FunctionType,
        arguments: Mapping[str, object],
        found: StreamCalls,
        depth: int,
        certain: bool,
    ) -> None:
        self._names = {**_names_of(function), **arguments}
        self._found = found
        self._depth = depth
        self._certain = certain
        self._returned: object = UNKNOWN

    def read(self, statements: Sequence[ast.stmt]) -> object:
        for statement in statements:
            self._value(statement)
        return self._returned

    def _value(self, node: ast.AST) -> object:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name, ast.Load()):
                return self._names.get(name, UNKNOWN)
            case ast.Name():
                self._assign(node, UNKNOWN)
            case ast.Attribute(owner, name):
                found = self._value(owner)
                self._found.incomplete |= found is _STREAM and name in _CHAINED
                return UNKNOWN if found is _STREAM else _attribute(found, name)
            case ast.Lambda():
                self._children(node)
                return FUNCTION
            case ast.Await(inner):
                return self._value(inner)
            case ast.FormattedValue(inner, -1, None):
                return part if isinstance(part := self._value(inner), str) else UNKNOWN
            case ast.JoinedStr(parts):
                return self._joined(parts)
            case ast.BinOp(left, ast.Add(), right):
                return self._joined([left, right])
            case ast.Call():
                return self._call(node)
            case ast.Assign([target], source) | ast.AnnAssign(target, _, ast.expr() as source):
                self._assign(target, self._value(source))
            case ast.Return(ast.expr() as source):
                if self._value(source) is _STREAM:
                    self._returned = _STREAM
            case ast.withitem(source, target):
                entered = self._value(source)
                if target is not None:
                    self._assign(target, entered if entered is _STREAM else UNKNOWN)
            case _:
                return self._children(node)
        return UNKNOWN

    def _joined(self, nodes: Sequence[ast.expr]) -> object:
        parts = [self._value(node) for node in nodes]
        texts = [part for part in parts if isinstance(part, str)]
        return "".join(texts) if len(texts) == len(parts) else UNKNOWN

    def _children(self, node: ast.AST) -> object:
        certain = self._certain
        self._certain = certain and not isinstance(node, _BRANCHING + _NESTED)
        values = [self._value(child) for child in ast.iter_child_nodes(node)]
        # After a return under a condition, the rest may not run.
        leaves = isinstance(node, ast.If) and any(isinstance(n, ast.Return) for n in ast.walk(node))
        self._certain = certain and not leaves
        if any(value is _STREAM for value in values):
            if isinstance(node, ast.IfExp | ast.BoolOp):
                return _STREAM
            self._found.incomplete |= not isinstance(node, _CONSUMING)
        return UNKNOWN

    def _assign(self, target: ast.expr, value: object) -> None:
        if not isinstance(target, ast.Name):
            self._found.incomplete |= value is _STREAM
            self._value(target)
        elif self._certain or value is _STREAM:
            self._names[target.id] = value
        elif self._names.get(target.id) is not _STREAM:
            self._names[target.id] = UNKNOWN

    def _call(self, node: ast.Call) -> object:
        method, callee = None, UNKNOWN
        if not isinstance(node.func, ast.Attribute):
            callee = self._value(node.func)
        elif (owner := self._value(node.func.value)) is _STREAM:
            method = node.func.attr
        else:
            callee = _attribute(owner, node.func.attr)
        args = [self._value(each) for each in node.args]
        keywords = {each.arg: self._value(each.value) for each in node.keywords}
        if method is not None:
            self._found.calls.append(StreamCall(method, args, keywords, self._certain))
            return _STREAM if method in _CHAINED else UNKNOWN
        if not any(value is _STREAM for value in (*args, *keywords.values())):
            return UNKNOWN
        if inspect.isbuiltin(callee):  # such as aiter()
            return UNKNOWN
        if None in keywords or any(isinstance(each, ast.Starred) for each in node.args):
            callee = UNKNOWN
        named = {name: value for name, value in keywords.items() if name is not None}
        depth = self._depth + 1
        return _follow(callee, args, named, self._found, depth=depth, certain=self._certain)
