"""LU with partial pivoting, one column at a time, and the systems and determinants it gives."""

from __future__ import annotations

import functools

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes

from effects.capture import Definitions
from interpreters.capture.derived.factorisations import (
    require_real,
    require_square,
    solve_triangular,
)
from interpreters.capture.rules.rule import NotSupported

aten = torch.ops.aten


def _exchanged(order: Tensor, at: int, other: Tensor) -> Tensor:
    """`order` with its element `at` and its element `other` in each other's place."""
    places = torch.arange(order.size(-1))
    moved = order.where(places != other, order[..., at : at + 1])
    return moved.where(places != at, order.gather(-1, other))


def _rows(x: Tensor, order: Tensor) -> Tensor:
    return torch.take_along_dim(x, order[..., None], -2)


def _factor(
    x: Tensor, *, pivot: bool = True, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """As LAPACK: both factors in one matrix, the pivots from 1, and the first that is zero."""
    require_real("lu_factor", x)
    if not pivot:
        raise NotSupported("LU is supported only with pivoting")
    *batch, height, width = x.shape
    rows, columns, steps = (torch.arange(n) for n in (height, width, min(height, width)))
    pivots = torch.zeros((*batch, len(steps)), dtype=torch.int64)
    failed = torch.zeros(batch, dtype=torch.int64)
    for at in range(len(steps)):
        chosen = x[..., at].abs().where(rows >= at, -1).argmax(-1, keepdim=True)
        pivots = pivots.where(steps != at, chosen + 1)
        x = _rows(x, _exchanged(rows.expand(*batch, height), at, chosen))
        row, column = x[..., at : at + 1, :], x[..., at : at + 1]
        head = row[..., at : at + 1]
        failed = failed.masked_fill((failed == 0) & (head[..., 0, 0] == 0), at + 1)
        ratios = (column / head).where(head != 0, column)
        below = (x - ratios * row).where(columns > at, x.where(columns != at, ratios))
        x = below.where(rows[:, None] > at, x)
    if check_errors:
        aten._linalg_check_errors(failed, "lu_factor", is_matrix=not batch)
    return x.clone(), pivots.int(), failed.int()


def _order(pivots: Tensor, height: int) -> Tensor:
    """The matrix's rows in this order are the product of its factors."""
    order = torch.arange(height).expand(*pivots.shape[:-1], height)
    for at in range(pivots.size(-1)):
        order = _exchanged(order, at, pivots[..., at : at + 1].long() - 1)
    return order


def _unpack(
    factors: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    require_real("lu_unpack", factors)
    height, rank = factors.size(-2), min(factors.shape[-2:])
    permutation, lower, upper = (factors.new_empty(0) for _ in range(3))
    if unpack_pivots:
        is_moved = torch.arange(height)[:, None] == _order(pivots, height)[..., None, :]
        permutation = is_moved.to(factors.dtype)
    if unpack_data:
        lower = factors[..., :rank].tril(-1) + torch.eye(height, rank, dtype=factors.dtype)
        upper = factors[..., :rank, :].triu()
    return permutation, lower, upper


def _solve_factored(
    factors: Tensor, pivots: Tensor, x: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    require_square("lu_solve", factors)
    if not left:
        return _solve_factored(factors, pivots, x.mT, adjoint=not adjoint).mT.contiguous()
    size = factors.size(-1)
    if x.ndim < 2 or x.size(-2) != size:
        raise RuntimeError(f"cannot solve {list(factors.shape)} for {list(x.shape)}")
    batch = torch.broadcast_shapes(factors.shape[:-2], x.shape[:-2])  # type: ignore[no-untyped-call]
    x, order = x.expand(*batch, *x.shape[-2:]), _order(pivots, size).expand(*batch, size)
    if adjoint:
        x = solve_triangular(factors.mT, x, upper=False)
        x = solve_triangular(factors.mT, x, upper=True, unitriangular=True)
        return _rows(x, order.argsort(-1))
    x = solve_triangular(factors, _rows(x, order), upper=False, unitriangular=True)
    return solve_triangular(factors, x, upper=True)


@functools.cache
def _transposes(operation: OpOverload, operands: int) -> bool:
    """Whether ATen gives the factors of a contiguous matrix's transpose.

    Its backward formula then expects those, and PyTorch's releases differ in this.
    """
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        upper = torch.ones(2, 2, dtype=torch.float32, device="cpu").triu()
        results = operation(*[upper] * operands)
        return not next(each for each in results[1:] if each.ndim == 2)[0, 1]


def _solve(
    matrix: Tensor, x: Tensor, *, left: bool = True, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    require_square("solve", matrix)
    is_vector = x.ndim == 1 or x.shape == matrix.shape[:-1]
    if is_vector and not left:
        raise RuntimeError("solve takes no vector when `left` is false")
    turned = matrix.is_contiguous() and _transposes(aten._linalg_solve_ex.default, 2)
    factors, pivots, failed = _factor(matrix.mT if turned else matrix, check_errors=check_errors)
    columns = x[..., None] if is_vector else x
    solved = _solve_factored(factors, pivots, columns, left=left, adjoint=turned)
    return solved[..., 0] if is_vector else solved, factors, pivots, failed


def _inverse(x: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    require_square("inv", x)
    factors, pivots, failed = _factor(x, check_errors=check_errors)
    return _solve_factored(factors, pivots, torch.eye(x.size(-1), dtype=x.dtype)), failed


def _signed_diagonal(operation: OpOverload, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Its product is the determinant. The factors and the pivots come with it."""
    require_square("det", x)
    factors, pivots, _ = _factor(x.mT if x.is_contiguous() and _transposes(operation, 1) else x)
    diagonal = factors.diagonal(0, -2, -1)
    return diagonal.where(pivots == torch.arange(x.size(-1)) + 1, -diagonal), factors, pivots


def _determinant(x: Tensor) -> tuple[Tensor, ...]:
    diagonal, *factored = _signed_diagonal(aten._linalg_det.default, x)
    return diagonal.prod(-1), *factored


def _log_determinant(x: Tensor) -> tuple[Tensor, ...]:
    diagonal, *factored = _signed_diagonal(aten._linalg_slogdet.default, x)
    return diagonal.sign().prod(-1), diagonal.abs().log().sum(-1), *factored


DEFINITIONS: Definitions = {
    aten.linalg_lu_factor_ex.default: _factor,
    aten.lu_unpack.default: _unpack,
    aten.linalg_lu.default: lambda x, **named: _unpack(*_factor(x, **named)[:2]),
    aten.linalg_lu_solve.default: _solve_factored,
    aten._linalg_solve_ex.default: _solve,
    aten.linalg_inv_ex.default: _inverse,
    aten._linalg_det.default: _determinant,
    aten._linalg_slogdet.default: _log_determinant,
}
