"""Finding the state that some Python code can reach, without running it.

The search follows closures, containers and the fields of objects. Among globals, and the attributes
of modules, classes and the user's own objects, it follows only those that the code names.
"""

from __future__ import annotations

import dis
import functools
import re
import sys
import threading
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator
from inspect import getattr_static
from itertools import chain, islice
from typing import Any, final

import numpy as np
import torch
from attrs import frozen

from interpreters.isolation.places import Place
from interpreters.isolation.sources import NUMPY, PYTHON, source_of

_LIBRARIES = sys.stdlib_module_names | {"torch", "numpy", "effects", "interpreters", "spectralmc"}
"""Their code keeps nothing between calls that is not in the objects given to it."""
_RECORDS = frozenset({"argparse", "collections", "functools", "types"})
"""The standard library's other objects, such as files, loggers and queues, are left alone."""
_CALLED_BY_LIBRARIES = frozenset({"forward", "backward", "setup_context", "step", "get_lr"})
_NOT_CALLED = frozenset({"__init__", "__init_subclass__", "__repr__", "__setstate__", "__del__"})
_ASKING = re.compile(
    r"(time|perf_counter|monotonic|process_time)(_ns)?|(utc)?now|uuid[14]|urandom|token_\w+"
    r"|randbelow|randbits|default_rng|(System)?Random(State)?"
)
"""Functions that read a clock or the system's entropy."""
_MEASURES = frozenset({"len", "sum", "count"})
_ATOMS = frozenset({str, bytes, int, float, complex, bool, type(None)})
_HOLDERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.partial: ("func", "args", "keywords"),
}

# Beyond these there is data, and no code.
_MOST_ITEMS = 2000
_MOST_OBJECTS = 200_000
_LARGEST_ARRAY_BYTES = 1 << 20


@final
@frozen(eq=False)
class Namespace:
    """A dict, a class, a cell or an object with slots, and which of its `keys` matter."""

    owner: Any
    keys: Container[Any] | None
    """None for all."""
    label: str
    """How to speak of an entry. `{}` stands for its key."""


@final
class Reach:
    def __init__(self, *roots: object) -> None:
        self.namespaces: list[Namespace] = []
        self.collections: list[tuple[Any, str]] = []
        """Lists, sets, deques and small arrays, each with its label."""
        self.sources: list[tuple[Place, object, str]] = []
        """Where each is held, what it is, and its label."""
        self.asks_the_system = False
        """Whether the user's own code may read a clock or the system's entropy."""
        self.measured: set[str] = set()
        """The names in the functions that call `len` or the like."""
        self.keys: set[int] = set()
        """The integers that are keys of dicts or members of sets."""
        self._names = set(_CALLED_BY_LIBRARIES)
        self._waiting: defaultdict[str, list[tuple[Any, str]]] = defaultdict(list)
        self._globals: dict[int, set[str]] = {}
        self._classes: set[int] = set()
        self._seen: dict[int, object] = {}
        self._pending: deque[tuple[Any, Place | None, str]] = deque(
            (root, None, "an argument") for root in roots
        )
        while self._pending and len(self._seen) < _MOST_OBJECTS:
            self._visit(*self._pending.popleft())

    def _visit(self, node: Any, place: Place | None, label: str) -> None:
        kind = type(node)
        if source := source_of(node):
            self.sources += [(place, source[0], label)] if place else []
        elif id(node) in self._seen:
            return
        elif kind is types.FunctionType:
            self._function(node)
        elif kind in _HOLDERS:
            self._follow([getattr(node, name) for name in _HOLDERS[kind]], place, label)
        elif issubclass(kind, weakref.ref):
            self._follow([node()], None, label)
        elif issubclass(kind, torch.Tensor):
            self._follow([node._backward_hooks], None, label)
        elif issubclass(kind, types.ModuleType):
            if _package(vars(node).get("__name__")) not in _LIBRARIES:
                self._by_name(vars(node), "the global {}")
        elif issubclass(kind, type):
            self._class(node)
            for base in node.__mro__:
                self._enter(Place(base, "__init__"), label)
        else:
            self._contents(node, place, label)
            self._fields(node)
        self._seen[id(node)] = node

    def _class(self, kind: type) -> None:
        for base in () if id(kind) in self._classes else kind.__mro__:
            if id(base) not in self._classes and _package(base.__module__) not in _LIBRARIES:
                self._by_name(base, f"the attribute {{}} of {base.__name__}")
            self._classes.add(id(base))

    def _contents(self, node: Any, place: Place | None, label: str) -> None:
        kind = type(node)
        if issubclass(kind, dict):
            self._whole(node, label)
            self._note_keys(dict.keys(node))
        elif issubclass(kind, list):
            self.collections.append((node, label))
            for position in range(min(len(node), _MOST_ITEMS)):
                self._enter(Place(node, position), label)
        elif issubclass(kind, tuple):
            self._follow(node[:_MOST_ITEMS], place, label)
        elif issubclass(kind, set | deque | bytearray):
            self.collections.append((node, label))
            self._follow(list(islice(node, _MOST_ITEMS)), None, label)
            self._note_keys(node if issubclass(kind, set) else ())
        elif kind is frozenset:
            self._note_keys(node)
        elif kind is np.ndarray and node.flags.writeable and node.nbytes <= _LARGEST_ARRAY_BYTES:
            self.collections.append((node, label))

    def _note_keys(self, keys: Iterable[object]) -> None:
        listed = list(islice(keys, _MOST_ITEMS))
        self.keys |= {key for key in listed if type(key) is int and abs(key) < 1 << 31}

    def _fields(self, node: object) -> None:
        has_dict, slots, for_libraries = _layout(type(node))  # type: ignore[arg-type]
        label = f"the attribute {{}} of {type(node).__name__}"
        self._class(type(node))
        if slots:
            self.namespaces.append(Namespace(node, slots, label))
            for name in slots:
                self._enter(Place(node, name), label.format(name))
        if issubclass(type(node), threading.local):
            self._whole(vars(node), label)
        elif has_dict:
            fields = object.__getattribute__(node, "__dict__")
            (self._whole if for_libraries else self._by_name)(fields, label)

    def _function(self, function: types.FunctionType) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self._seen:
                self._seen[id(cell)] = cell
                self.namespaces.append(Namespace(cell, ("cell_contents",), f"the variable {name}"))
                self._enter(Place(cell, "cell_contents"), f"the variable {name}")
        if _package(function.__globals__.get("__name__")) in _LIBRARIES:
            return
        for defaults in "__defaults__", "__kwdefaults__":
            self._enter(Place(function, defaults), f"a default argument of {function.__name__}")
        self._by_name(vars(function), f"the attribute {{}} of {function.__name__}")
        names = _names_in(code)
        self.measured |= (
            {*names, *code.co_freevars, *code.co_varnames} if names & _MEASURES else set()
        )
        if "-packages" not in code.co_filename:
            for constant in code.co_consts:
                self._note_keys(constant if type(constant) in (tuple, frozenset) else [constant])
            self.asks_the_system |= _asks_the_system(code, function.__globals__)
            imported = _operands(code, "IMPORT_NAME")
            self._follow([sys.modules.get(name) for name in imported], None, "")
        if id(function.__globals__) not in self._globals:
            keys = self._globals[id(function.__globals__)] = set()
            self.namespaces.append(Namespace(function.__globals__, keys, "the global {}"))
        known = self._globals[id(function.__globals__)]
        for name in sorted(names - known):
            known.add(name)
            self._enter(Place(function.__globals__, name), f"the global {name}")
        for name in sorted(names - self._names - _NOT_CALLED):
            self._names.add(name)
            for owner, label in self._waiting.pop(name, ()):
                self._enter(Place(owner, name), label.replace("{}", name))

    def _whole(self, entries: dict[Any, object], label: str) -> None:
        self.namespaces.append(Namespace(entries, None, label))
        for key, value in list(islice(dict.items(entries), _MOST_ITEMS)):
            if type(value) not in _ATOMS:
                own = label.replace("{}", key) if type(key) is str else label
                self._pending.append((value, Place(entries, key), own))

    def _by_name(self, owner: Any, label: str) -> None:
        self.namespaces.append(Namespace(owner, self._names, label))
        is_class = isinstance(owner, type)
        for name in list(vars(owner) if is_class else owner):
            special = is_class and name.startswith("__") and name not in _NOT_CALLED
            if name in self._names or (special and callable(vars(owner).get(name))):
                self._enter(Place(owner, name), label.replace("{}", name))
            else:
                self._waiting[name].append((owner, label))

    def _enter(self, place: Place, label: str) -> None:
        self._follow([place.get()], place, label)

    def _follow(self, nodes: Iterable[object], place: Place | None, label: str) -> None:
        self._pending += [(node, place, label) for node in nodes if type(node) not in _ATOMS]


def global_aliases(*roots: object) -> list[Place]:
    """The places that lead to a global generator, such as `from random import random` makes."""
    found = Reach(*roots).sources
    return [place for place, source, _ in found if source is PYTHON or source is NUMPY]


def _package(module: object) -> str:
    return str(module).partition(".")[0]


@functools.lru_cache(maxsize=1024)
def _layout(kind: type) -> tuple[bool, tuple[str, ...], bool]:
    """Whether to look in its objects' dict, their slots, and whether a library reads those too."""
    packages = [_package(base.__module__) for base in kind.__mro__[:-1]]
    if not packages or packages[0] in sys.stdlib_module_names - _RECORDS:
        return False, (), False
    slots = [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        # A subclass may hide a slot behind a property, and reading that would run its code.
        if isinstance(member, types.MemberDescriptorType) and getattr_static(kind, name) is member
    ]
    for_libraries = any(each in _LIBRARIES - {"abc", "typing"} for each in packages)
    return bool(kind.__dictoffset__), tuple(slots), for_libraries


def _asks_the_system(code: types.CodeType, namespace: dict[str, object]) -> bool:
    """`time.time()` does, and `time.sleep(1)` does not."""
    if not any(map(_ASKING.fullmatch, _names_in(code))):
        return False
    called = [name for name in _operands(code, "LOAD_GLOBAL") if callable(namespace.get(name))]
    named = _operands(code, "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
    return any(map(_ASKING.fullmatch, (*called, *named)))


@functools.lru_cache(maxsize=4096)
def _operands(code: types.CodeType, *instructions: str) -> tuple[str, ...]:
    own = [each.argval for each in dis.get_instructions(code) if each.opname in instructions]
    nested = [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return *own, *(name for each in nested for name in _operands(each, *instructions))


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> frozenset[str]:
    """Strings count too, since `getattr` takes them."""

    def spelled(constant: object) -> Iterator[str]:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():
            yield constant

    return frozenset(chain(code.co_names, *map(spelled, code.co_consts)))
