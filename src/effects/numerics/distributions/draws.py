"""Where a sample's randomness comes from, and the bounded loop that rejection samplers share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import final

from attrs import evolve, frozen

from effects.graph import DType, Operand, Shape, Value, ops
from effects.numerics.philox import Key, as_unsigned, joined, open_unit, random_words

# No sampler accepts less than 23% of its candidates, so all fail with a chance below 10^-29.
_TRY_BITS = 8


@final
@frozen(eq=False)
class Draws:
    """The samples numbered from `offset` on, in row-major order. Parameters broadcast to `shape`.

    `dtype` is that of real results; counts are int64.
    """

    key: Key
    shape: Shape
    dtype: DType = DType.F32
    offset: int | Value = 0

    def part(self, index: int) -> Draws:
        """Independent draws for one ingredient of the samples."""
        return evolve(self, key=self.key.substream(index))

    def vectors(self, length: int) -> Draws:
        """The draws for samples of `length` components each."""
        return evolve(self, shape=(*self.shape, length), offset=self.offset * length)

    def units(self, attempt: int | Value = 0) -> tuple[Value, Value]:
        """Two binary64 numbers inside (0, 1) for each sample."""
        positions = ops.reshape(ops.iota(math.prod(self.shape), DType.U64), self.shape)
        element = positions + as_unsigned(self.offset, DType.U64)
        draw = ((element >> 32).astype(DType.U32) << _TRY_BITS) | as_unsigned(attempt, DType.U32)
        words = random_words(self.key, element, draw)
        return open_unit(joined(*words[:2]), DType.F64), open_unit(joined(*words[2:]), DType.F64)

    def first_accepted(self, propose: Callable[[Value, Value], tuple[Value, Value]]) -> Value:
        """`propose` makes (candidate, accepted) from two units. With none accepted, NaN."""

        def attempt(step: Value, _: Value) -> list[Value]:
            candidate, accepted = propose(*self.units(step))
            return [ops.select(accepted, candidate, math.nan)]

        missing = ops.full(self.shape, math.nan, DType.F64)
        (found,) = ops.loop(
            1 << _TRY_BITS, [missing], attempt, condition=lambda _, x: ops.is_nan(x)
        )
        return found


def parameter(given: Operand, dtype: DType = DType.F64) -> Value:
    return given.astype(dtype) if isinstance(given, Value) else ops.constant(given, dtype)
