"""Guards: noticing that the Python objects which a function reads have changed since its capture.

A walk names each value that the function can reach. It is too slow for every call, so it leaves
behind flat lists that show in microseconds that nothing has been assigned.
"""

from __future__ import annotations

import dis
import enum
import functools
import logging
import operator
import site
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, final

import numpy as np
import torch
from attrs import field, frozen
from torch._subclasses.fake_tensor import FakeTensor

MOST_ITEMS = 4096
"""Past this many items outside modules, a container is known by its identity and length alone."""

_VALUES = (str, bytes, int, float, complex, type(None), enum.Enum, np.generic, range, torch.device)
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_OPAQUE_PACKAGES = ("spectralmc", "interpreters", "effects", "threading")
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


@final
@frozen
class _Identity:
    number: int
    held: object = field(eq=False)
    """Kept alive, so that no other object takes the number."""


@final
class Guards:
    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._first = self._latest = _Walk(function)
        self.changes: frozenset[tuple[str, object]] = frozenset()
        """What differed from the start at the last `look`, by path."""

    def look(self) -> bool:
        """Update `changes`. True means that they may not be what they were."""
        if self._latest.holds():
            return False
        self._note(_Walk(self._function))
        return True

    @property
    def has_other_tensors(self) -> bool:
        """Whether a tensor has been added, replaced or removed since the start."""
        first = self._first.tokens
        return any(_is_tensor(now) or _is_tensor(first.get(path)) for path, now in self.changes)

    def batch_counters(self) -> list[torch.Tensor]:
        """PyTorch does not count the writes to batch normalisation's statistics, but these tell."""
        tokens = self._latest.tokens
        found = (tokens[path] for path in tokens if path.endswith(".num_batches_tracked"))
        held = (each.held for each in found if isinstance(each, _Identity))
        return [each for each in held if isinstance(each, torch.Tensor)]

    def restart(self) -> None:
        self._first, self.changes = self._latest, frozenset()

    def excuse_capture(self) -> None:
        """Take what the function has just written itself, such as a log, to have been there always.

        Capture has refused the function if such a value could change its next result.
        """
        if not self._latest.holds():
            after = _Walk(self._function)
            self._first.tokens.update(list(after.differences(self._latest)))
            self._note(after)

    def _note(self, latest: _Walk) -> None:
        self.changes = frozenset(latest.differences(self._first))
        self._latest = latest


def _is_tensor(token: object) -> bool:
    held = token.held if isinstance(token, _Identity) else None
    return isinstance(held, torch.Tensor) and not isinstance(held, FakeTensor)


@final
class _Walk:
    """Breadth first, so that what is near the function is watched before the limit is met."""

    def __init__(self, function: object) -> None:
        self.tokens: dict[str, object] = {}
        self._sized: list[Any] = []
        self._collections: list[Iterable[object]] = []
        self._getters: list[Callable[[], object]] = []
        self._room = MOST_ITEMS
        paths: dict[int, tuple[str, object]] = {}
        pending = deque([(getattr(function, "__name__", type(function).__name__), function)])
        while pending:
            path, node = pending.popleft()
            if isinstance(node, _VALUES):
                self.tokens[path] = type(node), repr(node)
            elif id(node) in paths:
                self.tokens[path] = paths[id(node)][0]
            else:
                if not isinstance(node, tuple) or node:  # every empty tuple is the same object
                    paths[id(node)] = path, node
                self.tokens[path], parts = self._opened(node)
                pending += [(path + step, part) for step, part in parts]
        self._lengths, self._values = list(map(len, self._sized)), self._current()

    def holds(self) -> bool:
        if list(map(len, self._sized)) != self._lengths:
            return False
        return all(map(operator.is_, self._current(), self._values))

    def differences(self, earlier: _Walk) -> Iterator[tuple[str, object]]:
        for path in self.tokens.keys() | earlier.tokens.keys():
            if self.tokens.get(path) != earlier.tokens.get(path):
                yield path, self.tokens.get(path)

    def _current(self) -> list[object]:
        return [*chain.from_iterable(self._collections), *map(operator.call, self._getters)]

    def _opened(self, node: Any) -> tuple[object, list[tuple[str, object]]]:
        """What stands for the node, and its parts with the steps that lead to them."""
        if isinstance(node, torch.nn.Module):
            return type(node), self._module(node)
        if isinstance(node, _CONTAINERS):
            self._sized.append(node)
            if len(node) > self._room:
                return (_Identity(id(node), node), len(node)), []
            self._room -= len(node)
            return type(node), self._items(node)
        return _Identity(id(node), node), [] if self._room <= 0 else self._parts(node)

    def _module(self, module: torch.nn.Module) -> list[tuple[str, object]]:
        parts = dict(self._attributes(vars(module)))
        for registry in "._parameters", "._buffers", "._modules":
            held: Any = parts.pop(registry, {})
            parts |= self._attributes(held) if isinstance(held, dict) else ()
        # The order of submodules is that of their calls in a Sequential.
        order = " ".join(name for name, _ in module._modules.items())
        return [*parts.items(), (".<order>", order), *self._classes(module)]

    def _items(self, node: Any) -> list[tuple[str, object]]:
        if not len(node):
            return []
        if not isinstance(node, dict):
            self._collections.append(node)
            return [(f"[{at}]", each) for at, each in enumerate(list(node))]
        self._collections += [dict.keys(node), dict.values(node)]
        items = [(f"[{key!r}]", value) for key, value in list(dict.items(node))]
        return [*items, (".<order>", "".join(step for step, _ in items))]

    def _parts(self, node: Any) -> list[tuple[str, object]]:
        if isinstance(node, torch.Tensor | np.ndarray | types.ModuleType | logging.Logger):
            return []
        if isinstance(node, types.FunctionType):
            return self._reached_by(node)
        if isinstance(node, types.MethodType):
            return [(".__self__", node.__self__), (".__func__", node.__func__)]
        if isinstance(node, functools.partial):
            return [(".func", node.func), (".args", node.args), (".keywords", node.keywords)]
        if isinstance(node, property | staticmethod | classmethod):
            return [(".__func__", node.fget if isinstance(node, property) else node.__func__)]
        if isinstance(node, type):
            found = self._attributes(vars(node)) if _is_users(node) else []
            return [(s, part) for s, part in found if s == ".__call__" or not s.startswith(".__")]
        if type(node).__module__.partition(".")[0] in _OPAQUE_PACKAGES:
            return []
        parts = self._attributes(vars(node)) if hasattr(node, "__dict__") else []
        for kind in type(node).__mro__:
            for name, member in vars(kind).items() if "__slots__" in vars(kind) else ():
                if isinstance(member, types.MemberDescriptorType):
                    parts.append((f".{name}", self._got(getattr, node, name, None)))
        self._room -= len(parts)
        return parts + self._classes(node)

    def _reached_by(self, function: types.FunctionType) -> list[tuple[str, object]]:
        code, scope = function.__code__, function.__globals__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        parts = [(f"'s {name}", self._got(_contents, cell)) for name, cell in cells]
        if code.co_filename.startswith(_LIBRARIES):
            return parts
        loaded, attributes = _names(code)
        for name in loaded:
            value = self._got(scope.get, name)
            parts.append((f"'s {name}", value))
            if isinstance(value, types.ModuleType) and _is_users(value):
                known = [each for each in attributes if each in vars(value)]
                parts += [(f"'s {name}.{each}", self._got(vars(value).get, each)) for each in known]
        return [*parts, ("'s defaults", (function.__defaults__, function.__kwdefaults__))]

    def _attributes(self, namespace: Any) -> list[tuple[str, object]]:
        self._sized.append(namespace)
        if namespace:
            self._collections.append(namespace.values())
        return [(f".{name}", value) for name, value in list(namespace.items())]

    def _classes(self, node: object) -> list[tuple[str, object]]:
        return [(f".<{each.__name__}>", each) for each in type(node).__mro__ if _is_users(each)]

    def _got(self, getter: Callable[..., object], *arguments: object) -> object:
        self._getters.append(functools.partial(getter, *arguments))
        return getter(*arguments)


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # its variable is not assigned
        return None


def _is_users(defined: type | types.ModuleType) -> bool:
    """Whether it is outside Python's own library and the installed packages."""
    module = sys.modules.get(defined.__module__) if isinstance(defined, type) else defined
    file = getattr(module, "__file__", None)
    if file is None:
        return module is None or module.__name__ == "__main__"
    return not file.startswith(_LIBRARIES)


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> tuple[list[str], list[str]]:
    """The globals that the code loads, and all the names that it uses."""
    loaded = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    used = set(code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            loaded.update(_names(inner)[0])
            used.update(_names(inner)[1])
    return sorted(loaded), sorted(used)
