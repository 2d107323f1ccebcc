"""Which values go to memory. Every other value is recomputed inside the kernels that need it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TypeAlias, final

from attrs import frozen

from effects.graph import DType, Equation, Graph
from effects.graph import primitives as p
from effects.graph.checker import open_loops
from effects.graph.primitives import Pointwise
from effects.graph.types import row_major_strides
from interpreters.compiler.dropout import kept_and_redrawn
from interpreters.compiler.pages import picks_pages
from interpreters.compiler.recomputation import without_recomputed
from interpreters.compiler.view_chains import cut_views
from interpreters.compiler.windows import read_in_place

GIVEN = (p.Input, p.Table)
COMBINING = (p.Reduce, p.Scan, *p.PRODUCTS, p.ExactAttention, p.Scatter)
_FREE = (p.Constant, p.Iota, p.View)
_SLOW = (Pointwise.DIVIDE, Pointwise.REMAINDER, Pointwise.SQRT)

_CHEAP_OPERATIONS = 6
"""Up to this many are recomputed by each reader, which costs less than a trip through memory."""

_FEW_ROWS = 128

_Use: TypeAlias = tuple[object, int] | None
"""Who reads a value and how many elements it reads; None if it is read more than once."""


@final
@frozen(eq=False)
class Dataflow:
    equations: Sequence[Equation]
    outputs: dict[str, int]
    """Each output has an equation of its own, which is computed and not given."""
    stored: frozenset[int]
    depths: Sequence[int]
    """For each value, the most folds and products on a path that ends in it."""

    @cached_property
    def loop_results(self) -> dict[int, list[int]]:
        """The stored results of each loop, by its counter."""
        results: dict[int, list[int]] = defaultdict(list)
        for position in sorted(self.stored):
            if isinstance(self.equations[position].primitive, p.Loop):
                results[self.equations[position].operands[0]].append(position)
        return results


def analyse(graph: Graph, in_place: frozenset[str]) -> Dataflow:
    equations = list(graph.equations)
    outputs: dict[str, int] = {}
    claimed: set[int] = set()
    for name, declared in graph.outputs:
        position = behind_reshapes(equations, declared)
        primitive, tensor_type = equations[position].primitive, equations[position].type
        unchanged = isinstance(primitive, p.Input) and primitive.name == name and name in in_place
        if unchanged or tensor_type.count == 0:
            continue
        if isinstance(primitive, GIVEN) or position in claimed:
            copy = p.View(tensor_type.shape, row_major_strides(tensor_type.shape), 0)
            equations.append(Equation(copy, (position,), tensor_type))
            position = len(equations) - 1
        outputs[name] = position
        claimed.add(position)
    in_loop = [
        bool(loops) for loops in open_loops([(e.primitive, e.operands, e.type) for e in equations])
    ]
    required = claimed | {
        position
        for position, equation in enumerate(equations)
        if isinstance(equation.primitive, (*GIVEN, *COMBINING, p.Concatenate, p.Loop))
        and not in_loop[position]
    }
    rows, paged = _attended(equations)
    required |= rows
    kept, redrawn = kept_and_redrawn(equations)
    required |= kept
    shared = _shared(equations, in_loop, required) - redrawn
    windows = read_in_place(equations)
    shared -= _picked_operands(equations, required) | windows | paged
    depths: list[int] = []
    for equation in equations:
        deepest = max((depths[operand] for operand in equation.operands), default=0)
        depths.append(deepest + isinstance(equation.primitive, COMBINING))
    stored = _without_cheap(equations, depths, required, shared)
    is_exact = any(isinstance(each.primitive, p.ExactProduct) for each in equations)
    stored = without_recomputed(equations, stored, required, is_exact=is_exact)
    return Dataflow(equations, outputs, frozenset(stored | cut_views(equations, stored)), depths)


def is_reshape(equations: Sequence[Equation], position: int) -> bool:
    equation = equations[position]
    return isinstance(equation.primitive, p.View) and equation.primitive.keeps_order(
        equations[equation.operands[0]].type.count
    )


def behind_reshapes(equations: Sequence[Equation], position: int) -> int:
    while is_reshape(equations, position):
        (position,) = equations[position].operands
    return position


def operands_in_step(equations: Sequence[Equation], position: int) -> Iterator[tuple[int, bool]]:
    """Each operand, and whether element i of the result reads just element i of it."""
    equation = equations[position]
    for number, operand in enumerate(equation.operands):
        if isinstance(equation.primitive, p.View):
            yield operand, is_reshape(equations, position)
        elif isinstance(equation.primitive, p.Gather) and number == 0:
            yield operand, False
        else:
            yield operand, equations[operand].type.count == equation.type.count


def _attended(equations: Sequence[Equation]) -> tuple[set[int], set[int]]:
    """What attention's kernels copy from memory by whole rows, and the gathers that they follow."""
    rows, paged = set[int](), set[int]()
    for each in equations:
        if not isinstance(primitive := each.primitive, p.ExactAttention):
            continue
        is_forward = primitive.sweep is p.Sweep.RESULT
        # A gradient's next operand is a column of the forward sweep, all of which would otherwise
        # be kept for it.
        for number, operand in enumerate(each.operands[: 2 * primitive.matrices + 1 - is_forward]):
            at, width = behind_reshapes(equations, operand), equations[operand].type.shape[-1]
            if is_forward and number >= 2 and picks_pages(equations, at, width):
                paged.add(at)
                rows.add(behind_reshapes(equations, equations[at].operands[0]))
            elif number % 2 == 0:
                rows.add(at)
    return rows, paged


def _shared(equations: Sequence[Equation], in_loop: Sequence[bool], required: set[int]) -> set[int]:
    """The values of which some element would otherwise be computed more than once."""
    uses: dict[int, _Use] = {}
    shared: set[int] = set()
    for position in reversed(range(len(equations))):
        equation = equations[position]
        primitive = equation.primitive
        if position not in uses and position not in required:
            continue
        use = uses.get(position)
        is_new_reader = position in required
        if use is None and not (is_new_reader or in_loop[position] or isinstance(primitive, _FREE)):
            shared.add(position)
            is_new_reader = True
        if is_new_reader:
            # The results of one loop are computed together.
            reader = equation.operands[0] if isinstance(primitive, p.Loop) else position
            use = reader, equation.type.count
        for number, operand in enumerate(equation.operands):
            count = equations[operand].type.count
            passed: _Use
            if isinstance(primitive, (*p.PRODUCTS, p.ExactAttention)) or (
                isinstance(primitive, p.Gather) and not number
            ):
                passed = None
            elif isinstance(primitive, p.Scatter) and number:
                passed = None  # a scatter runs in order, so what feeds it is better done apart
            elif isinstance(primitive, p.Concatenate):
                passed = (position, number), count
            elif isinstance(primitive, COMBINING):
                passed = position, count
            elif use is None or in_loop[operand] or is_reshape(equations, position):
                passed = use
            elif isinstance(primitive, p.View):
                passed = ((use, position), count) if count >= use[1] else None
            else:
                passed = use if count == use[1] else None
            uses[operand] = passed if uses.get(operand, passed) == passed else None
    return shared


def _picked_operands(equations: Sequence[Equation], required: set[int]) -> set[int]:
    """The values that pick and unpack a product's right operand: an expert, a page of a cache.

    A product with few rows reads each element about once, so a copy would cost as much again.
    """
    readers: dict[int, set[int]] = defaultdict(set)
    is_data: list[bool] = []
    picked: set[int] = set()
    for position, equation in enumerate(equations):
        operands = equation.operands
        for operand in operands:
            readers[operand].add(position)
        is_data.append(position in required or any(is_data[each] for each in operands))
        if isinstance(equation.primitive, p.Gather):
            chosen = [equations[each].type.count for each in operands[1:] if is_data[each]]
            is_picking = chosen and max(chosen) * _FEW_ROWS <= equation.type.count
            if is_picking or (not chosen and operands[0] in picked):
                picked.add(position)
        elif position not in required and not picked.isdisjoint(operands):
            picked.add(position)

    inside: set[int] = set()

    def takes_in(reader: int, value: int) -> bool:
        equation = equations[reader]
        if isinstance(equation.primitive, p.PRODUCTS):
            return equation.type.shape[1] <= _FEW_ROWS and value != equation.operands[0]
        return reader in inside

    for position in sorted(picked - required, reverse=True):
        if all(takes_in(reader, position) for reader in readers[position]):
            inside.add(position)
    # What such values need beside the picked data is arithmetic on positions.
    for position in reversed(range(len(equations))):
        if not is_data[position] and readers[position] and readers[position] <= inside:
            inside.add(position)
    return inside


def _without_cheap(
    equations: Sequence[Equation], depths: Sequence[int], required: set[int], shared: set[int]
) -> set[int]:
    stored = required | shared
    feeding_products = {
        _behind_views(equations, operand)
        for equation in equations
        if isinstance(equation.primitive, p.PRODUCTS)
        for operand in equation.operands
    }
    for position in sorted(shared):
        tree = _small_tree(equations, stored, position)
        if tree is not None and _is_cheap(
            equations, depths, position, *tree, position in feeding_products
        ):
            stored.remove(position)
    return stored


def _behind_views(equations: Sequence[Equation], position: int) -> int:
    while isinstance(equations[position].primitive, p.View):
        (position,) = equations[position].operands
    return position


def _small_tree(
    equations: Sequence[Equation], stored: set[int], root: int
) -> tuple[set[int], set[int]] | None:
    """The operations that compute `root`, and the stored values they read, if they are few."""
    operations, loads = {root}, set()
    pending = list(equations[root].operands)
    while pending:
        position = pending.pop()
        if position in stored:
            loads.add(position)
        elif position not in operations:
            if not isinstance(equations[position].primitive, _FREE):
                operations.add(position)
            if len(operations) > _CHEAP_OPERATIONS:
                return None
            pending += equations[position].operands
    return operations, loads


def _is_cheap(
    equations: Sequence[Equation],
    depths: Sequence[int],
    root: int,
    operations: set[int],
    loads: set[int],
    feeds_product: bool,
) -> bool:
    steps = [equations[position] for position in operations]
    if any(step.primitive in _SLOW or isinstance(step.primitive, p.Gather) for step in steps):
        return False
    if any(step.primitive == p.Convert(DType.F16) for step in steps):
        return False  # matrix units are fed straight from memory
    if feeds_product:
        # A product reads each element many times, so only a widening is worth repeating.
        arithmetic = any(
            isinstance(s.primitive, Pointwise) and s.type.dtype.is_float for s in steps
        )
        return len(loads) <= 1 and not arithmetic
    large = [at for at in loads if equations[at].type.count >= equations[root].type.count]
    # What follows a product or a fold directly is done in that kernel, for nothing.
    follows = any(
        isinstance(equations[at].primitive, COMBINING) and depths[at] == depths[root]
        for at in large
    )
    return len(large) <= 1 and not follows
