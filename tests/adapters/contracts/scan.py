"""Finds what our source does to the objects of Faust, mode and aiokafka.

It has no types to go by. It takes a name for upstream's if upstream has it, except for a public
field that a class of ours also has, in the same module or in one that it imports.
"""

import ast
import importlib
import re
import typing
from functools import cache
from typing import NamedTuple

from tests.adapters.contracts import upstream
from tests.adapters.contracts.upstream import FUNCTIONS, LIBRARIES, is_self, library_of

_PRIVATE = re.compile(r"_[A-Za-z]\w*")
_OF_NAMED_TUPLES = {"_asdict", "_fields", "_make", "_replace"}
_MUTATORS = {
    *("add", "append", "clear", "discard", "extend", "insert", "intersection_update"),
    *("move_to_end", "pop", "popitem", "remove", "setdefault", "update"),
}
#: Every subclass may have these.
_NO_OVERRIDES = {"__init__", "__slots__", "logger"}


class Findings(NamedTuple):
    #: Upstream's private names that the module has in it.
    private: set[str]
    #: Attributes of upstream's objects that it assigns, deletes or changes in place.
    written: set[str]
    #: The nearest upstream base of one of its classes, and a name that this class overrides.
    overridden: set[tuple[type, str]]
    #: Every attribute, keyword, string and upstream import in it, whoever's.
    mentioned: set[str]


@cache
def our_trees():
    return {module: ast.parse(text) for module, text in upstream.modules_of("faust_ext")}


def _classes(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]


def _members(node):
    return {name for each in node.body for name in upstream.names_defined_by(each)}


@cache
def _fields_in(tree):
    """What can be assigned on the instances of the classes in one of our modules."""
    fields = set()
    for node in _classes(tree):
        fields |= _members(node) - {each.name for each in node.body if isinstance(each, FUNCTIONS)}
        for each in (each for each in ast.walk(node) if isinstance(each, ast.Attribute)):
            if is_self(each.value) and isinstance(each.ctx, ast.Store):
                fields.add(each.attr)
            elif each.attr == "setter":
                fields.add(_id_of(each.value))
    return fields


@cache
def _our_fields():
    return set().union(*map(_fields_in, our_trees().values()))


class _Scanner(ast.NodeVisitor):
    def __init__(self, module, tree):
        self.found = Findings(set(), set(), set(), set())
        self._namespace = vars(importlib.import_module(module))
        #: The class being read, its nearest upstream base, and the function being read.
        self._class = self._base = self._function = None
        #: What our subclasses of upstream's classes keep beside upstream's own fields.
        self._added_by_subclasses = set()
        nodes = list(ast.walk(tree))
        imported = [our_trees().get(n.module) for n in nodes if isinstance(n, ast.ImportFrom)]
        nearby = [tree, *filter(None, imported)]
        self._fields_nearby = set().union(*map(_fields_in, nearby))
        self._sets_by_variable = any(
            _calls(node, "setattr") and not isinstance(node.args[1], ast.Constant) for node in nodes
        )

    def _is_foreign(self, holder, name):
        if is_self(holder) and self._class is not None:
            inherited = self._base is not None and upstream.index().has(name, self._base)
            if self._base is not None and not inherited:
                self._added_by_subclasses.add(name)
            return inherited
        if name in _OF_NAMED_TUPLES or self._is_declared_ours(holder, name):
            return False
        if name == "__class__" or upstream.index().has(name):
            return bool(_PRIVATE.fullmatch(name)) or name not in self._fields_nearby
        return name not in _our_fields()

    def _is_declared_ours(self, holder, name):
        """For a parameter whose annotation names a class of ours that has this attribute."""
        for each in ast.walk(self._function.args) if self._function else ():
            if isinstance(each, ast.arg) and each.annotation and each.arg == _id_of(holder):
                for word in re.findall(r"\w+", ast.unparse(each.annotation)):
                    kind = self._namespace.get(word)
                    if isinstance(kind, type) and library_of(kind) == "faust_ext":
                        return name in vars(kind)
        return False

    def _note(self, holder, name, *, written=False):
        self.found.mentioned.add(name)
        private = _PRIVATE.fullmatch(name)
        if (private or written) and name != "__dict__" and self._is_foreign(holder, name):
            if private and upstream.index().has(name):
                self.found.private.add(name)
            if written:
                self.found.written.add(name)

    def _note_change_of(self, node):
        if isinstance(node, ast.Attribute):
            self._note(node.value, node.attr, written=True)

    def visit_ClassDef(self, node):
        bases = [eval(ast.unparse(base), self._namespace) for base in node.bases]
        bases = [typing.get_origin(base) or base for base in bases]
        lineage = [each for base in bases for each in getattr(base, "__mro__", ())]
        outer = self._class, self._base
        self._class = node
        self._base = next((each for each in lineage if library_of(each) in LIBRARIES), None)
        annotated = [n for n in node.body if isinstance(n, ast.AnnAssign) and n.value is None]
        for name in _members(node) - _NO_OVERRIDES - {each.target.id for each in annotated}:
            self.found.mentioned.add(name)
            if self._base is not None and upstream.index().has(name, self._base):
                self.found.overridden.add((self._base, name))
                self._note(ast.Name("self"), name)
        for each in node.body:
            if "__slots__" not in upstream.names_defined_by(each):
                self.visit(each)
        self._class, self._base = outer

    def visit_FunctionDef(self, node):
        outer, self._function = self._function, node
        self.generic_visit(node)
        self._function = outer

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Module(self, node):
        self.generic_visit(node)
        ours = set(filter(_PRIVATE.fullmatch, self._added_by_subclasses))
        self.found.private.difference_update(ours)
        self.found.written.difference_update(ours)

    def visit_ImportFrom(self, node):
        if library_of(node.module) in LIBRARIES:
            self.found.mentioned.update(alias.name for alias in node.names)
            self.found.private.update(a.name for a in node.names if _PRIVATE.fullmatch(a.name))

    def visit_Attribute(self, node):
        self._note(node.value, node.attr, written=not isinstance(node.ctx, ast.Load))
        self.generic_visit(node)

    def visit_Subscript(self, node):
        if not isinstance(node.ctx, ast.Load):
            self._note_change_of(node.value)
            if _calls(node.value, "vars") and isinstance(node.slice, ast.Constant):
                self._note(node.value.args[0], node.slice.value, written=True)
        self.generic_visit(node)

    def visit_Call(self, node):
        if _calls(node, "setattr") and isinstance(node.args[1], ast.Constant):
            self._note(node.args[0], node.args[1].value, written=True)
        if isinstance(node.func, ast.Attribute) and node.func.attr in _MUTATORS:
            self._note_change_of(node.func.value)
            for keyword in node.keywords if node.func.attr == "update" else ():
                if keyword.arg is not None:  # as in vars(thing).update(name=value)
                    self._note(None, keyword.arg, written=True)
        self.generic_visit(node)

    def visit_Tuple(self, node):
        """``setattr(thing, name, value)`` takes its names from a tuple of strings."""
        if self._sets_by_variable and all(isinstance(each, ast.Constant) for each in node.elts):
            for name in (each.value for each in node.elts):
                if upstream.index().has(name):
                    self._note(None, name, written=True)
        self.generic_visit(node)

    def visit_Constant(self, node):
        if isinstance(node.value, str) and node.value.isidentifier():
            self._note(None, node.value)


def _id_of(node):
    return getattr(node, "id", None)


def _calls(node, function):
    return isinstance(node, ast.Call) and _id_of(node.func) == function


def scan(module, tree):
    scanner = _Scanner(module, tree)
    scanner.visit(tree)
    return scanner.found


@cache
def findings():
    """By module, named as in the list. The list itself is left out."""
    return {
        module.removeprefix("faust_ext."): scan(module, tree)
        for module, tree in our_trees().items()
        if not module.startswith("faust_ext.adapters.patches")
    }
