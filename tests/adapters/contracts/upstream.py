"""Finds the code in Faust, mode and aiokafka that defines or uses a name, and fingerprints it."""

import ast
import copy
import hashlib
import importlib
import inspect
import pkgutil
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

LIBRARIES = ("faust", "mode", "aiokafka")
#: Whose code may use each library's names.
USERS = {"faust": ("faust", "mode"), "mode": ("faust", "mode"), "aiokafka": ("aiokafka",)}
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

_IGNORED_FIELDS = {"annotation", "returns", "ctx", "kind", "type_comment"}


class Code(NamedTuple):
    """A function or assignment at the top of a module or class, or a whole Cython file."""

    module: str
    #: The name of its class, or "".
    owner: str
    name: str
    source: ast.stmt | str

    @property
    def place(self):
        return f"{self.module}:{self.owner}.{self.name}".replace(":.", ":").rstrip(":")


class Index:
    """Which pieces of code define and use each name."""

    def __init__(self):
        self.defining = defaultdict(list)
        #: As ``self.name``.
        self.using_own = defaultdict(list)
        #: As an attribute of anything else.
        self.using_others = defaultdict(list)

    def add_module(self, module, text):
        self._add_body(module, "", ast.parse(text).body)

    def add_cython(self, module, text):
        lines = re.sub(r'(?s)""".*?"""|#[^\n]*', "", text).splitlines()
        code = Code(module, "", "", "\n".join(line.rstrip() for line in lines if line.strip()))
        for name in set(re.findall(r"\.(\w+)", code.source)):
            self.using_others[name].append(code)

    def _add_body(self, module, owner, body):
        for node in body:
            if isinstance(node, ast.ClassDef):
                self._add_body(module, node.name, node.body)
                if not owner:
                    self.defining[node.name].append(Code(module, "", node.name, node))
            elif isinstance(node, ast.If | ast.Try):
                self._add_body(module, owner, node.body + node.orelse)
            for name in names_defined_by(node):
                self._add(Code(module, owner, name, node))

    def _add(self, code):
        self.defining[code.name].append(code)
        mentions = {
            (node.attr, is_self(node.value))
            for node in ast.walk(code.source)
            if isinstance(node, ast.Attribute)
        }
        for name, own in mentions:
            (self.using_own if own else self.using_others)[name].append(code)

    def has(self, name, owner=None):
        """Whether ``owner`` has such a method or field. None stands for any class."""
        found = [each for each in self.defining[name] + self.using_own[name] if each.owner]
        return any(owner is None or _belongs_to(each, owner) for each in found)


def is_self(node):
    return isinstance(node, ast.Name) and node.id in ("self", "cls")


def names_defined_by(node):
    if isinstance(node, FUNCTIONS):
        return [node.name]
    targets = [node.target] if isinstance(node, ast.AnnAssign) else []
    targets += node.targets if isinstance(node, ast.Assign) else []
    parts = [part for target in targets for part in getattr(target, "elts", [target])]
    return [part.id for part in parts if isinstance(part, ast.Name)]


def library_of(thing):
    """For a class, or a dotted name."""
    return re.split("[.:]", thing if isinstance(thing, str) else thing.__module__)[0]


def modules_of(package, suffix=".py"):
    root = Path(importlib.import_module(package).__file__).parent
    for path in sorted(root.rglob(f"*{suffix}")):
        parts = path.relative_to(root).with_suffix("").parts
        yield ".".join([package, *parts]).removesuffix(".__init__"), path.read_text("utf-8")


@cache
def index():
    found = Index()
    for library in LIBRARIES:
        for module, text in modules_of(library):
            found.add_module(module, text)
    for module, text in modules_of("faust", ".pyx"):
        found.add_cython(module, text)
    return found


def _belongs_to(code, owner):
    if inspect.ismodule(owner):
        return (code.module, code.owner) == (owner.__name__, "")
    return any((code.module, code.owner) == (c.__module__, c.__name__) for c in owner.__mro__)


@cache
def contract(owner_name, name, *, is_field):
    """The fingerprint of each piece of code that defines or uses the name, and its signature."""
    owner, found = pkgutil.resolve_name(owner_name), index()
    definitions = [code for code in found.defining[name] if _belongs_to(code, owner)]
    users = [code for code in found.using_own[name] if _belongs_to(code, owner)]
    # Outside its class, a call of a method such as stop() or send() is mostly some other class's.
    if (is_field or "_" in name) and not name.startswith("__") and not name.isupper():
        libraries = USERS[library_of(owner_name)]
        users += [code for code in found.using_others[name] if library_of(code.module) in libraries]
    sources = defaultdict(list)  # a property's getter and setter share a place
    for code in dict.fromkeys(definitions + users):
        sources[code.place].append(code.source)
    result = {place: fingerprint(each) for place, each in sources.items()}
    for code in definitions:
        if isinstance(code.source, FUNCTIONS):
            result[code.place] = f"{fingerprint(sources[code.place])} {signature(code.source)}"
    return result


def signature(function):
    arguments = copy.deepcopy(function.args)
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return "async " * isinstance(function, ast.AsyncFunctionDef) + f"({ast.unparse(arguments)})"


def fingerprint(source):
    """Leaves out layout, comments, docstrings and annotations. The same on every Python."""
    return hashlib.sha256("\0".join(_tokens(source)).encode()).hexdigest()[:10]


def _tokens(node):
    if isinstance(node, list):
        for item in node:
            if not _is_docstring(item):
                yield from _tokens(item)
    elif isinstance(node, ast.JoinedStr):  # Python 3.12 cuts an f-string's text up differently
        text = "".join(getattr(part, "value", "") for part in node.values if _is_text(part))
        yield from _tokens(["f-string", text, *(p for p in node.values if not _is_text(p))])
    elif isinstance(node, ast.AST):
        yield type(node).__name__
        for field, value in ast.iter_fields(node):
            # Newer versions of Python add fields, which older syntax leaves empty.
            if field not in _IGNORED_FIELDS and value is not None and value != []:
                yield field
                yield from _tokens(value)
        yield "end"
    else:
        yield ascii(node)


def _is_text(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _is_docstring(node):
    return isinstance(node, ast.Expr) and _is_text(node.value)
