"""Symbolic element positions: sums of atoms whose ranges are known.

Knowing the ranges removes most divisions, so a chain of views usually costs nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeAlias, final

from attrs import frozen

MOST_COPIES = 256
"""Of one position in an index, by the count of `copies_in`. Models stay far below it."""
INT32_REACH = (1 << 31) - (1 << 12)
"""A GPU counts in 32 bits below this, which leaves room for a tile that overhangs the end."""


@final
@frozen(cache_hash=True)
class Axis:
    """A kernel's loop variable, in [0, extent)."""

    name: str
    extent: int


@final
@frozen(cache_hash=True)
class Computed:
    """The integer in a register, known to be in [0, extent)."""

    register: int
    extent: int


@final
@frozen(cache_hash=True)
class Quotient:
    of: Index
    by: int


@final
@frozen(cache_hash=True)
class Remainder:
    of: Index
    by: int


@final
@frozen(cache_hash=True)
class Clamped:
    """`of`, clamped into [0, extent)."""

    of: Index
    extent: int


Atom: TypeAlias = Axis | Computed | Quotient | Remainder | Clamped


def _highest(atom: Atom) -> int:
    if isinstance(atom, Quotient):
        return atom.of.highest // atom.by
    return (atom.by if isinstance(atom, Remainder) else atom.extent) - 1


@final
@frozen(cache_hash=True)
class Index:
    """`offset` plus each atom times its factor. Every atom is non-negative."""

    terms: tuple[tuple[Atom, int], ...] = ()
    offset: int = 0

    @staticmethod
    def of(atom: Atom) -> Index:
        return Index(((atom, 1),) if _highest(atom) else ())

    @property
    def is_linear(self) -> bool:
        return all(isinstance(atom, Axis) for atom, _ in self.terms)

    @cached_property
    def lowest(self) -> int:
        return self.offset + sum(f * _highest(atom) for atom, f in self.terms if f < 0)

    @cached_property
    def highest(self) -> int:
        return self.offset + sum(f * _highest(atom) for atom, f in self.terms if f > 0)

    @cached_property
    def leaves(self) -> frozenset[Axis | Computed]:
        return frozenset(atom for atom in self.atoms() if isinstance(atom, Axis | Computed))

    def atoms(self) -> Iterator[Atom]:
        """Every atom, however deeply nested."""
        for atom, _ in self.terms:
            yield atom
            if not isinstance(atom, Axis | Computed):
                yield from atom.of.atoms()

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        return _summed([*self.terms, *other.terms], self.offset + other.offset)

    def __mul__(self, factor: int) -> Index:
        terms = tuple((atom, f * factor) for atom, f in self.terms) if factor else ()
        return Index(terms, self.offset * factor)

    def __floordiv__(self, by: int) -> Index:
        whole, rest = self._split(by)
        if rest.highest < by:
            return whole
        for unit in rest._units(by):
            coarse, fine = rest._split(unit)
            if fine.highest < unit:
                return whole + coarse // (by // unit)
        match rest:
            case Index(terms=[(Quotient(of=inner, by=first), 1)], offset=0):
                return whole + Index.of(Quotient(inner, first * by))
        return whole + Index.of(Quotient(rest, by))

    def __mod__(self, by: int) -> Index:
        _, rest = self._split(by)
        if rest.highest < by:
            return rest
        for unit in rest._units(by):
            coarse, fine = rest._split(unit)
            if fine.highest < unit:
                return coarse % (by // unit) * unit + fine
        match rest:
            case Index(terms=[(Remainder(of=inner, by=first), 1)], offset=0) if first % by == 0:
                return inner % by
        return Index.of(Remainder(rest, by))

    def clamped(self, extent: int) -> Index:
        if self.lowest >= 0 and self.highest < extent:
            return self
        if not self.terms:
            return Index((), min(max(self.offset, 0), extent - 1))
        return Index.of(Clamped(self, extent))

    def substituted(self, replacements: Mapping[Any, Index]) -> Index:
        if self.leaves.isdisjoint(replacements):
            return self
        total = Index((), self.offset)
        for atom, factor in self.terms:
            match atom:
                case Axis() | Computed() if atom in replacements:
                    total += replacements[atom] * factor
                case Quotient(of=inner, by=by):
                    total += inner.substituted(replacements) // by * factor
                case Remainder(of=inner, by=by):
                    total += inner.substituted(replacements) % by * factor
                case Clamped(of=inner, extent=extent):
                    total += inner.substituted(replacements).clamped(extent) * factor
                case _:
                    total += Index.of(atom) * factor
        return total

    def slope(self, axis: Axis) -> int:
        """The change for one step along `axis`, where no remainder wraps and no clamp acts."""
        return sum(
            factor
            * (atom.of.slope(axis) if isinstance(atom, Remainder | Clamped) else atom == axis)
            for atom, factor in self.terms
        )

    def bends(self, axis: Axis, run: int = 0) -> list[Quotient | Remainder | Clamped]:
        """The atoms that keep this from being a straight line along `axis`.

        With `run`, only stretches of that length which start at a multiple of it matter.
        """
        nested = (atom for atom in self.atoms() if not isinstance(atom, Axis | Computed))
        bending = dict.fromkeys(atom for atom in nested if axis in atom.of.leaves)
        return [atom for atom in bending if not (run and _bends_between_runs(atom, axis, run))]

    def separated(self, axis: Axis) -> tuple[Index, Index]:
        """The terms that change with `axis`, and the rest."""
        own = tuple(term for term in self.terms if axis in Index((term,)).leaves)
        return Index(own), Index(tuple(t for t in self.terms if t not in own), self.offset)

    def _split(self, by: int) -> tuple[Index, Index]:
        """`whole` and `rest` with `self == whole * by + rest` and `0 <= rest.lowest < by`."""
        rest = Index(tuple(term for term in self.terms if term[1] % by), self.offset)
        moved = rest.lowest // by
        whole = tuple((atom, factor // by) for atom, factor in self.terms if factor % by == 0)
        return Index(whole, moved), rest + -moved * by

    def _units(self, by: int) -> list[int]:
        return sorted({math.gcd(factor, by) for _, factor in self.terms} - {1}, reverse=True)


def _bends_between_runs(atom: Quotient | Remainder | Clamped, axis: Axis, run: int) -> bool:
    if not atom.of.slope(axis):
        return True  # it moves only where an atom inside it bends
    own, rest = atom.of.separated(axis)
    if isinstance(atom, Clamped) or own != Index.of(axis):
        return False
    return not any(each % run for each in (atom.by, rest.offset, *(f for _, f in rest.terms)))


def _summed(terms: Iterable[tuple[Atom, int]], offset: int) -> Index:
    factors: dict[Atom, int] = {}
    for atom, factor in terms:
        factors[atom] = factors.get(atom, 0) + factor
    for atom, factor in factors.items():
        # (x / c) * c + x % c is x again.
        if isinstance(atom, Remainder) and factor:
            partner = atom.of // atom.by
            if len(partner.terms) == 1 and factors.get(partner.terms[0][0]) == (
                factor * atom.by * partner.terms[0][1]
            ):
                rest = [t for t in factors.items() if t[0] not in (atom, partner.terms[0][0])]
                whole = atom.of * factor + -partner.offset * atom.by * factor
                return _summed([*rest, *whole.terms], offset + whole.offset)
    ordered = sorted((term for term in factors.items() if term[1]), key=lambda term: -abs(term[1]))
    return Index(tuple(ordered), offset)


def flattened(axes: Sequence[Axis]) -> Index:
    """The row-major position of a point on `axes`."""
    return _flattened(tuple(axes))


@lru_cache(maxsize=4096)
def _flattened(axes: tuple[Axis, ...]) -> Index:
    total = Index()
    for axis in axes:
        total = total * axis.extent + Index.of(axis)
    return total


def _runs(shape: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    """The extent and stride of each run of axes that lie as one."""
    runs: list[tuple[int, int]] = []
    for extent, stride in zip(shape, strides, strict=True):
        if runs and runs[-1][1] == extent * stride:
            runs[-1] = runs[-1][0] * extent, stride
        elif extent != 1:
            runs.append((extent, stride))
    return runs


@lru_cache(maxsize=4096)
def copies_in(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """How many copies of a position `strided` may leave in its result."""
    return max(1, sum(stride != 0 for _, stride in _runs(shape, strides)))


@lru_cache(maxsize=4096)  # a model's layers are alike
def strided(position: Index, shape: tuple[int, ...], strides: tuple[int, ...]) -> Index:
    """The coordinates of row-major `position` in `shape`, times `strides`."""
    runs = _runs(shape, strides)
    total, below = Index(), 1
    for number, (extent, stride) in reversed(list(enumerate(runs))):
        if stride:
            coordinate = position // below
            total += (coordinate % extent if number else coordinate) * stride
        below *= extent
    return total


def point_count(axes: Iterable[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)
