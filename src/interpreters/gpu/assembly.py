"""Bytecode as the words that `gpu_bytecode.h` reads, with its registers placed in shared memory."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

from effects.graph import DType
from interpreters.bytecode.routines import LEAVE, REPEAT, Function, NoBytecode, Register, Step
from interpreters.compiler.index import INT32_REACH
from interpreters.gpu.general_kernels import END, INTERPRETER, INTERPRETER_THREADS, opcode

BARRIER, GO_TO_RESULTS, GO_TO_TERMS, NEXT_TERMS, HAS_TERM = (
    Function(name, DType.I32)
    for name in ("barrier", "go_to_results", "go_to_terms", "next_terms", "has_term")
)

_SHARED_BYTES = 48 << 10
"""What every device gives a block without being asked."""
_FEWEST_THREADS = 8
"""Their points are the 32 lanes of one tree."""
_POINTS, _QUAD_BYTES, _HEADER_QUADS = 4, 16, 3
_WORD = (1 << 32) - 1


class Pass(NamedTuple):
    """One launch of a general kernel."""

    kernel: Function
    blocks: int
    threads: int
    shared_bytes: int
    program: bytes


class Trees(NamedTuple):
    total: int
    lanes: int = 1
    by_columns: bool = False
    """Whether neighbouring threads take neighbouring trees, and not neighbouring lanes."""


def packed(words: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(words)}I", *[each & _WORD for each in words])


def divisor(by: int) -> tuple[int, int]:
    """The multiplier and the shift that `divided` takes."""
    shift = (by - 1).bit_length()
    return -(-(1 << 31 + shift) // by), shift


def with_walk(words: list[int], numbers: Sequence[int]) -> int:
    """Appends the walk that `numbers` start with, and gives the quad at which it lies."""
    offset, depth = numbers[:2]
    start, below, covered, reach = len(words) // 4, 1, 0, abs(offset)
    for extent, stride in zip(numbers[2 : 2 + 2 * depth : 2], numbers[3::2], strict=False):
        is_first = len(words) == 4 * start
        words += (offset, stride, depth, 0) if is_first else (*divisor(below), stride - covered, 0)
        below, covered = below * extent, extent * stride
        reach += (extent - 1) * max(stride, 0)
    if max(below, reach) >= INT32_REACH:
        raise NoBytecode
    return start


def assembled(prologue: Sequence[Step], body: Sequence[Step], trees: Trees) -> Pass:
    """What the prologue makes is the same for all points, so a block keeps it once."""
    if trees.total >= INT32_REACH:
        raise NoBytecode
    fields, constants, steps = dict[Register | None, int]({None: 0}), list[int](), []
    for step in prologue:
        assert step.result is not None
        fields[step.result] = 4 * len(constants)
        is_constant = step.function.name == "constant"
        bits = step.numbers[0] if is_constant else 0
        constants += [bits] * _POINTS + [bits >> 32] * _POINTS * (step.result.dtype.size == 8)
        steps += [step] * (not is_constant)
    # Without it a warp could read a scalar that another has already overwritten.
    steps += [Step(BARRIER, None)] * bool(steps)
    slots, planes = _slots(body, fields)
    threads = INTERPRETER_THREADS
    while (shared_bytes := 4 * len(constants) + planes * threads * _QUAD_BYTES) > _SHARED_BYTES:
        if (threads := threads // 2) < _FEWEST_THREADS:
            raise NoBytecode
    fields |= {
        r: 4 * len(constants) + slot * threads * _QUAD_BYTES + 1 for r, slot in slots.items()
    }

    steps += body
    across = _POINTS * threads // trees.lanes
    shifts = (0, _bits(across)) if trees.by_columns else (_bits(trees.lanes), 0)
    first_constant = _HEADER_QUADS + len(steps) + 1
    words = [_bits(threads), _HEADER_QUADS, first_constant, len(constants) // 4]
    words += trees.total, across, trees.lanes, 0, *shifts, 0, 0
    words += [END, 0, 0, 0] * (len(steps) + 1) + constants
    for at, (function, result, operands, numbers) in enumerate(steps, _HEADER_QUADS):
        a, b, c, *_ = *[fields[each] for each in operands], 0, 0, 0
        quad = [opcode(function), fields[result] | a << 16, b | c << 16, 0]
        if not numbers:
            pass
        elif function.name in ("load", "store"):
            quad[0] |= numbers[0] << 16
            quad[3] = with_walk(words, numbers[1:])
        elif function.name == "count":
            quad[3] = with_walk(words, numbers)
        elif function.name == "exchange":
            quad[3] = numbers[0] << shifts[1]
        elif function in (LEAVE, REPEAT):
            quad[2:] = numbers[-1], at + numbers[0]
        elif function == GO_TO_TERMS:
            pitch, *walks = numbers
            lengths = walks[2 + 2 * walks[1] :]
            quad[1:] = with_walk(words, lengths), pitch, with_walk(words, walks)
        elif function == NEXT_TERMS:
            jump, rounds, pitch = numbers
            quad = [quad[0] | trees.lanes << 16, pitch * trees.lanes, rounds, at + jump]
        else:
            quad[0] |= numbers[0] << 16  # the buffer of a gather or a scatter
        words[4 * at : 4 * at + 4] = quad
    return Pass(INTERPRETER, -(-trees.total // across), threads, shared_bytes, packed(words))


def _bits(power: int) -> int:
    return power.bit_length() - 1


def _slots(
    body: Sequence[Step], placed: dict[Register | None, int]
) -> tuple[dict[Register, int], int]:
    """The first plane of each register that every thread has, and the number of planes."""
    first, last = dict[Register, int](), dict[Register, int]()
    for number, step in enumerate(body):
        for register in (*step.operands, step.result):
            if register is not None and register not in placed:
                first.setdefault(register, number)
                last[register] = number
        if step.function in (REPEAT, NEXT_TERMS):
            top = number + step.numbers[0]
            last |= {r: number for r, end in last.items() if first[r] < top <= end}
    slots, busy_until = {}, list[int]()
    for register, start in first.items():
        # A step reads all that it needs before it writes, so its result may replace an operand.
        width, slot = 1 + (register.dtype.size == 8), 0
        while max(busy_until[slot : slot + width], default=0) > start:
            slot += 1
        slots[register], busy_until[slot : slot + width] = slot, [last[register]] * width
    return slots, len(busy_until)
