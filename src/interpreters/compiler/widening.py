"""An exact product's operands in binary32, for processors that multiply no float16 matrices."""

from __future__ import annotations

from attrs import evolve

from effects.graph import DType
from effects.graph import primitives as p
from effects.graph.primitives import Pointwise
from interpreters.compiler import kernel as k

_SIGN_AND_SIZE = 0x8FFF_E000
_REBIAS = (127 + 112) << 23  # 2^112


def widened(kernel: k.Kernel, order: k.Multiplied) -> tuple[k.Kernel, k.Multiplied]:
    """Only finite values are widened rightly. Any other lies under a scale that is NaN."""
    instructions = list(kernel.instructions)

    def emit(operation: k.Operation, dtype: DType, *operands: int) -> int:
        instructions.append(k.Instruction(operation, operands, dtype))
        return len(instructions) - 1

    def with_constant(operation: Pointwise, dtype: DType, operand: int, bits: int) -> int:
        return emit(operation, dtype, operand, emit(p.Constant(dtype, bits), dtype))

    def wide(half: int) -> int:
        signed = emit(p.Convert(DType.I32), DType.I32, emit(p.Bitcast(DType.I16), DType.I16, half))
        moved = with_constant(Pointwise.SHIFT_LEFT, DType.I32, signed, 13)
        bits = with_constant(Pointwise.AND, DType.I32, moved, _SIGN_AND_SIZE)
        tiny = emit(p.Bitcast(DType.F32), DType.F32, bits)
        return with_constant(Pointwise.MULTIPLY, DType.F32, tiny, _REBIAS)

    order = evolve(order, left=wide(order.left), right=wide(order.right))
    return evolve(kernel, order=order, instructions=tuple(instructions)), order
