"""Kernels as GPU functions. The same text serves CUDA and HIP; only the dialect header differs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import assert_never, final

from attrs import frozen

from interpreters.compiler import kernel as k
from interpreters.compiler.index import INT32_REACH, Axis, Clamped, Quotient, Remainder, point_count
from interpreters.render import (
    gpu_attention,
    gpu_few_rows,
    gpu_matrix,
    gpu_patches,
    gpu_rowwise,
    gpu_windows,
)
from interpreters.render.costs import LAYOUTS, denser_axis, point_cost
from interpreters.render.gpu_body import (
    THREADS,
    Body,
    BulkCopies,
    declare_axes,
    write_finishing_function,
)
from interpreters.render.gpu_product import product
from interpreters.render.gpu_target import GpuTarget, MatrixInstructions
from interpreters.render.headers import headers
from interpreters.render.run_writer import RUN, WIDEST_BYTES, RunWriter, reads_in_runs
from interpreters.render.tilings import EXACT_TILINGS, TILINGS
from interpreters.render.unrolling import unrolled
from interpreters.render.writer import (
    Writer,
    c_type,
    function_name,
    identity_literal,
    memory_type,
    template,
)

_FULL_GPU = 1 << 18
"""About this many threads keep a large GPU busy."""
_MANY_OWNERS = 8
_BLOCKS_A_ROUND = 128
_RESIDENT = 4
"""Left to itself, the compiler holds a light kernel to 32 registers, and its loads then queue."""


@final
@frozen
class GpuKernel:
    definition: str
    """The function, with `NAME` for its name."""
    variant: str
    blocks: int
    threads: int
    partial_bytes: int = 0
    phases: tuple[int, ...] = ()
    """If there are any, it is launched for each on so many blocks, and `blocks` is the most.

    Its further arguments are `partial_bytes` of memory and the phase's number.
    """
    headers: tuple[str, ...] = ()
    """Those that it needs beyond every kernel's."""
    bulk: BulkCopies | None = None


def module_source(target: GpuTarget, kernels: Mapping[str, GpuKernel]) -> str:
    functions = (each.definition.replace("NAME", name, 1) for name, each in kernels.items())
    further = dict.fromkeys(header for each in kernels.values() for header in each.headers)
    return headers(target.dialect, "scalar", "gpu", "gpu_product", *further) + "".join(functions)


def variants(target: GpuTarget) -> set[str]:
    """Every variant that `render` can select. The proof suite has to reach each one."""
    has_units = target.matrix_instructions is not MatrixInstructions.NONE
    return {
        *(gpu_matrix.variants(target) if has_units else ()),
        *gpu_attention.variants(target),
        *gpu_few_rows.VARIANTS,
        *gpu_patches.VARIANTS,
        *gpu_rowwise.VARIANTS,
        *gpu_windows.variants(target),
        "independent/single",
        "independent/unrolled",
        "independent/runs",
        "running/sequential",
        "swept/sequential",
        "swept/chosen",
        "swept/atomic",
        "folded/columns",
        "folded/columns/few",
        "folded/columns/short",
        "folded/rows",
        "phased",
        "alongside",
        *(
            f"product/{kind}/{tiling.name}/{layout}"
            for kind, tilings in (
                *TILINGS.items(),
                ("exact/fma", () if has_units else EXACT_TILINGS),
            )
            for tiling in tilings
            for layout in LAYOUTS
        ),
        *(f"product/{dtype}/{form}" for dtype in TILINGS for form in ("split", "streamed")),
        "product/float32/relayed",
        "product/float32/unpacked",
    }


def render(kernel: k.Kernel, target: GpuTarget) -> GpuKernel:
    body = _selected(kernel, target)
    assert body.variant in variants(target), f"{body.variant} is not declared"
    # Phases hand results from thread to thread. Told that a pointer is the only way to its memory,
    # the compiler would move loads from it across the barrier between them.
    exchanged = {buffer for part in kernel.parts if part.outer for buffer in part.written}
    parameters = [
        f"{'const ' * (n not in kernel.written)}{memory_type(dtype)}* "
        f"{'__restrict__ ' * (n not in exchanged)}p{n}"
        for n, dtype in enumerate(kernel.buffers)
    ]
    parameters += ["void* __restrict__ partials", "i64 phase"] * bool(body.phases)
    resident = target.residency(body.threads, body.resident)
    bounds = f"{body.threads}, {resident}" if resident > 1 or body.bulk else body.threads
    attributes = f"__launch_bounds__({bounds})"
    if bulk := body.bulk:
        parameters += [f"const __grid_constant__ TensorMap map{n}" for n in range(len(bulk.maps))]
        attributes += f" __cluster_dims__({bulk.cluster}, 1, 1)" * (bulk.cluster > 1)
    reach = max(4 * body.blocks * body.threads, _reach(kernel))
    definition = (
        f'extern "C" __global__ void {attributes} NAME({", ".join(parameters)}) {{\n'
        f"typedef {'i32' if reach < INT32_REACH else 'i64'} idx;\n"
        f"const idx block = blockIdx.x;\n{body.text}\n}}\n"
    )
    launch = body.blocks, body.threads, body.partial_bytes, body.phases
    return GpuKernel(definition, body.variant, *launch, body.headers, body.bulk)


def _selected(kernel: k.Kernel, target: GpuTarget) -> Body:
    match kernel.order:
        case k.Independent():
            return gpu_patches.in_patches(kernel) or _independent(kernel)
        case k.Swept(increment=int(increment)):
            return _atomic(kernel, kernel.order.inner, increment)
        case k.Swept():
            return _swept(kernel, kernel.order)
        case k.Running():
            writer = Writer(kernel)
            blocks, threads = _thread_per_point(writer, kernel.axes)
            writer.in_order(kernel.order)
            return Body(writer.text(), "running/sequential", blocks, threads)
        case k.Folded():
            return _folded(kernel, kernel.order)
        case k.Multiplied(scales=k.Scales() as scales):
            return _exact(kernel, kernel.order, scales, target)
        case k.Attending():
            return gpu_attention.sweep(kernel, kernel.order, target)
        case k.Rowwise():
            return gpu_rowwise.rowwise(kernel, kernel.order)
        case k.Multiplied():
            return product(kernel, kernel.order, target)
        case k.Phased():
            return _phased(kernel, kernel.order, target)
        case k.Alongside(members=members):
            return _alongside(kernel, [_selected(member, target) for member in members])
        case _:
            assert_never(kernel.order)


def _exact(kernel: k.Kernel, order: k.Multiplied, scales: k.Scales, target: GpuTarget) -> Body:
    if few := gpu_few_rows.few_rows(kernel, order, scales):
        return few
    if target.matrix_instructions is MatrixInstructions.NONE:
        return product(kernel, order, target)
    gathered = gpu_windows.windows_product(kernel, order, scales, target)
    return gathered or gpu_matrix.matrix_product(kernel, order, scales, target)


def _reach(kernel: k.Kernel) -> int:
    """A bound on every number that the kernel's index arithmetic meets."""
    if isinstance(kernel.order, k.Phased | k.Alongside):
        return max(map(_reach, kernel.parts))
    indices = kernel.indices()
    atoms = (atom for index in indices for atom in index.atoms())
    indices += [atom.of for atom in atoms if isinstance(atom, Quotient | Remainder | Clamped)]
    inner = 1 if isinstance(kernel.order, k.Independent) else kernel.order.inner.extent
    spans = (max(index.highest, -index.lowest) + abs(index.offset) for index in indices)
    return max(inner, *(axis.extent for axis in kernel.axes), *spans)


def _thread_per_point(writer: Writer, axes: tuple[Axis, ...]) -> tuple[int, int]:
    """Declare `axes` from the thread's number. Gives the blocks and their size."""
    points = point_count(axes)
    # Smaller blocks spread little work over more of the GPU.
    threads = THREADS if points >= _FULL_GPU or writer.kernel.outer else 64
    writer.line(f"const idx point = block * {threads} + idx(threadIdx.x);")
    if points % threads:
        writer.line(f"if (point >= {points}) return;")
    declare_axes(writer, axes)
    return -(-points // threads), threads


def _independent(kernel: k.Kernel) -> Body:
    (axis,) = kernel.axes
    light = not kernel.has_loop and point_cost(kernel, kernel.stored_registers) < 100
    if not light or axis.extent < (RUN * THREADS if kernel.outer else 2 * _FULL_GPU):
        writer = Writer(kernel)
        blocks, threads = _thread_per_point(writer, kernel.axes)
        writer.store()
        return Body(writer.text(), "independent/single", blocks, threads)
    # Memory is the limit here, so each thread keeps several loads in flight.
    is_narrow = max(kernel.buffers[buffer].size for buffer in kernel.written) * RUN < WIDEST_BYTES
    for length in (2 * RUN, RUN)[not is_narrow :]:
        if reads_in_runs(kernel, kernel.stored_registers, axis, length):
            wide, _ = unrolled(kernel, {axis: length})
            writer = RunWriter(wide)
            blocks, threads = _thread_per_point(writer, wide.axes)
            writer.store()
            return Body(writer.text(), "independent/runs", blocks, threads)
    writer = Writer(kernel, axis, copies=4)
    span = THREADS * writer.copies
    for copy in range(writer.copies):
        writer.line(
            f"const idx point_{copy} = block * {span} + {copy * THREADS} + idx(threadIdx.x);"
        )
        last = f"one::op_minimum(point_{copy}, idx({axis.extent - 1}))"
        writer.line(f"const idx i_{copy} = {last if axis.extent % span else f'point_{copy}'};")
    writer.know(axis)
    writer.store(f"if (point_{{copy}} < {axis.extent}) " if axis.extent % span else "")
    return Body(writer.text(), "independent/unrolled", -(-axis.extent // span), THREADS)


def _atomic(kernel: k.Kernel, inner: Axis, increment: int) -> Body:
    (batch, column), (store,) = kernel.axes, kernel.stores
    writer = Writer(kernel)
    blocks, threads = _thread_per_point(writer, (batch, inner, column))
    writer.compute([increment, *k.registers_in(store.index)])
    target = f"p{store.buffer} + {writer.index(store.index)}"
    writer.line(f"add_atomically({target}, {writer.name(increment)});")
    return Body(writer.text(), "swept/atomic", blocks, threads)


def _swept(kernel: k.Kernel, order: k.Swept) -> Body:
    """Every thread reads all the positions, and applies the updates to the rows that it owns."""
    batch, column = kernel.axes
    wanted = min(
        _FULL_GPU // 4 // (batch.extent * column.extent), order.row.extent, order.inner.extent
    )
    owner = Axis("owner", 1 << max(wanted.bit_length() - 1, 0))
    writer = Writer(kernel)
    blocks, threads = _thread_per_point(writer, (batch, owner, column))
    inner, row = order.inner, order.row.register

    def is_owned() -> str:
        """By a hash, since rows are often a power of two apart, as one slot of several pages is."""
        writer.compute([row, order.in_range])
        hashed = f"u64(u32({writer.name(row)}) * 0x9e3779b9u) * {owner.extent} >> 32"
        return f"{writer.name(order.in_range)} & (idx({hashed}) == owner)"

    if owner.extent < _MANY_OWNERS:
        with writer.scope(f'_Pragma("unroll 8") for (idx k = 0; k < {inner.extent}; ++k)', inner):
            condition = is_owned()
            with writer.scope(f"if ({condition})"):
                writer.store()
        return Body(writer.text(), "swept/sequential", blocks, threads)
    writer.line(f"for_each_chosen<idx, {inner.extent}>(")
    with writer.scope("[&](idx k)", inner, closing="},"):
        writer.line(f"return {is_owned()};")
    with writer.scope("[&](idx k)", inner, closing="});"):
        writer.store()
    return Body(writer.text(), "swept/chosen", blocks, threads)


def _folded(kernel: k.Kernel, order: k.Folded) -> Body:
    (row, block), inner = kernel.axes, order.inner
    dtype = kernel.instructions[order.term].dtype
    lanes = order.tree_width
    settings = ["idx", lanes, row.extent, inner.extent]
    if kernel.outer or denser_axis(kernel, order.term, inner, row, 8) == inner:
        form, blocks = "rows", -(-row.extent * block.extent * lanes // THREADS)
    else:
        form, sharers = _down_columns(row.extent * block.extent, lanes)
        blocks = -(-row.extent * sharers // THREADS) * block.extent
        settings.append(sharers)
    writer, element = Writer(kernel), c_type(dtype)
    writer.line(template(f"fold_{form.partition('/')[0]}", *settings) + "(block,")
    writer.line(f"{identity_literal(order.fold, dtype)},")
    fold = f"one::{function_name(order.fold)}"
    writer.line(f"[]({element} a, {element} b) {{ return {fold}(a, b); }},")
    with writer.scope("[&](idx i, idx k)", row, inner, closing="},"):
        writer.compute([order.term])
        writer.line(f"return {writer.name(order.term)};")
    write_finishing_function(writer, dtype)
    resident = _RESIDENT if form == "columns/few" else 1
    return Body(writer.text(), f"folded/{form}", blocks, THREADS, resident)


def _down_columns(trees: int, lanes: int) -> tuple[str, int]:
    """The variant, and how many threads share each tree."""
    if lanes <= 8 and trees >= _FULL_GPU:
        return "columns/short", 1
    if lanes >= 16 and 16 * trees <= _FULL_GPU:
        return "columns/few", 16
    return "columns", min(lanes, 8)


def _phased(kernel: k.Kernel, order: k.Phased, target: GpuTarget) -> Body:
    """One block of threads stands in for all the blocks of each phase."""
    writer = Writer(kernel)
    writer.line("const idx g = block;")
    for number, size in enumerate(order.private_bytes, len(kernel.buffers)):
        element = memory_type(order.phases[0].buffers[number])
        writer.line(f"__shared__ Run<u32, 4> private{number}[{size // 16}];")
        writer.line(f"{element}* const p{number} = ({element}*)private{number};")
    for number, phase in enumerate(_selected(each, target) for each in order.phases):
        if number:
            writer.line("__syncthreads();")
        turns = f'_Pragma("unroll 2") for (idx block = 0; block < {phase.blocks}; ++block) [&]'
        with writer.scope(turns, closing="}();"):
            writer.line(phase.text)
    return Body(writer.text(), "phased", kernel.axes[0].extent, THREADS)


def _alongside(kernel: k.Kernel, members: list[Body]) -> Body:
    """Blocks start in order, and each round of them takes every member equally far."""
    rounds = -(-sum(member.blocks for member in members) // _BLOCKS_A_ROUND)
    slots = [-(-member.blocks // rounds) for member in members]
    writer, first = Writer(kernel), 0
    writer.line(
        f"const idx round = quotient(block, {sum(slots)}), slot = modulo(block, {sum(slots)});"
    )
    for member, count in reversed(list(zip(members, slots, strict=True))):
        share = template("share_before", member.blocks, rounds)
        with writer.scope(f"if (slot < {first + count})"):
            writer.line(f"const idx block = {share}(round) + slot - {first};")
            writer.line(
                f"if (block >= {share}(round + 1) || threadIdx.x >= {member.threads}) return;"
            )
            writer.line(f"{member.text}\nreturn;")
        first += count
    further = tuple(dict.fromkeys(header for member in members for header in member.headers))
    resident = min((each.resident for each in members if each.resident > 1), default=_RESIDENT)
    return Body(writer.text(), "alongside", rounds * first, THREADS, resident, headers=further)
