"""Products with a decoder's weights, in whichever form they are kept.

A projection has a `weight` of floats, or MXFP4's `words` and `scales`, in panels. Under `matrix-1`
its leading outputs may be rounded, with `units` for their scales. Floats then become `integers` in
panels, or `rows`, one for each output. MXFP4 stays packed, and gains `factors`. On a GPU its
words become `untraded`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import final

from attrs import frozen

from effects.contracts import named
from effects.contracts.matrix_1 import inference
from effects.graph import DType, Value, ops
from effects.layers import mxfp4

_PANEL = 64
_ROWS_OF_A_BUSY_EXPERT = 16


def in_panels(matrix: Value) -> Value:
    """From [..., inputs, outputs] to [..., panels, inputs, few], to be read in order."""
    *outer, inputs, outputs = matrix.shape
    return ops.move_axis(
        ops.reshape(matrix, (*outer, inputs, -1, math.gcd(outputs, _PANEL))), -2, -3
    )


def matrix_of(panels: Value) -> Value:
    *outer, _, inputs, _ = panels.shape
    return ops.reshape(ops.move_axis(panels, -3, -2), (*outer, inputs, -1))


@final
@frozen(eq=False)
class Projection:
    weights: Mapping[str, Value]
    name: str
    rounds: bool
    """Whether the contract is `matrix-1`. What was left in floats is then left to `ieee-1`."""
    experts: Value | None = None
    """For each tile of rows, its expert."""

    def __call__(self, x: Value, used_rows: Value) -> Value:
        pieces = []
        if self._has("units"):
            pieces.append(inference.product(x, self._integers(x), self._part("units"), used_rows))
        if self._has("weight") or not pieces:
            multiply = ops.matmul if self.rounds else named.matmul
            pieces.append(multiply(x, self.floats(), used_rows))
        product = ops.concatenate(pieces, -1) if pieces[1:] else pieces[0]
        if not self._has("bias"):
            return product
        bias = self.weights[f"{self.name}/bias"]
        if self.experts is not None:
            expert = ops.broadcast(ops.reshape(self.experts, (-1, 1, 1)), product.shape)
            bias = ops.gather(bias, expert, ops.iota(product.shape[-1]))
        return product + bias.astype(DType.F32)

    def floats(self) -> Value:
        """[..., inputs, outputs]."""
        if self._has("words"):
            return mxfp4.widened(*self._packed("words"))
        return matrix_of(self._part("weight").astype(DType.F32))

    def _integers(self, x: Value) -> Value:
        if self._has("rows"):
            return ops.transpose(self._part("rows"))
        if self._has("integers"):
            return matrix_of(self._part("integers"))
        if self.experts is None or x.shape[-2] < _ROWS_OF_A_BUSY_EXPERT:
            if self._has("untraded"):
                return inference.untraded_integers(*self._packed("untraded"), self._part("factors"))
            return inference.packed_integers(*self._packed("words"), self._part("factors"))
        # All experts have work, so each is rounded once for the step, and not for each tile.
        return ops.take(Projection(self.weights, self.name, True)._integers(x), self.experts)

    def _packed(self, codes: str) -> tuple[Value, Value]:
        return matrix_of(self._part(codes)), matrix_of(self._part("scales"))

    def _has(self, part: str) -> bool:
        return f"{self.name}/{part}" in self.weights

    def _part(self, part: str) -> Value:
        whole = self.weights[f"{self.name}/{part}"]
        return whole if self.experts is None else ops.take(whole, self.experts)
