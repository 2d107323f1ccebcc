"""QR, Cholesky and triangular systems, one column at a time.

They use no matrix product, so that they keep their precision under every contract.
"""

from __future__ import annotations

import torch
from torch import Tensor

from effects.capture import Definitions
from interpreters.capture.rules.rule import NotSupported

aten = torch.ops.aten


def require_real(name: str, x: Tensor) -> None:
    if x.dtype not in (torch.float32, torch.float64) or x.ndim < 2:
        received = f"{x.dtype}{list(x.shape)}"
        raise NotSupported(f"{name} takes float32 or float64 matrices, not {received}")


def require_square(name: str, x: Tensor) -> None:
    require_real(name, x)
    if x.size(-1) != x.size(-2):
        raise RuntimeError(f"{name} takes square matrices, not {list(x.shape)}")


def _reflected(x: Tensor, direction: Tensor, weight: Tensor) -> Tensor:
    return x - direction * (weight * (direction * x).sum(-2, keepdim=True))


def _qr(x: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """By Householder's reflections, with LAPACK's signs."""
    require_real("qr", x)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"qr has no mode {mode!r}")
    height, rank = x.size(-2), min(x.shape[-2:])
    rows, reflections = torch.arange(height)[:, None], []
    for at in range(rank):
        column = x[..., at : at + 1]
        head, tail = column[..., at : at + 1, :], column.where(rows > at, 0)
        largest = tail.abs().amax(-2, keepdim=True)
        is_done, scale = largest == 0, largest.maximum(head.abs())
        length = (column.where(rows >= at, 0) / scale).square().sum(-2, keepdim=True).sqrt() * scale
        pivot = -length.copysign(head)
        direction = (tail / (head - pivot)).masked_fill(is_done, 0).masked_fill(rows == at, 1)
        reflections.append((direction, ((pivot - head) / pivot).masked_fill(is_done, 0)))
        x = _reflected(x, *reflections[-1])
    kept = height if mode == "complete" else rank
    upper = x[..., :kept, :].triu()
    if mode == "r":
        return x.new_empty(0), upper
    basis = torch.eye(height, kept, dtype=x.dtype).expand(*x.shape[:-1], kept).clone()
    for reflection in reversed(reflections):
        basis = _reflected(basis, *reflection)
    return basis, upper


def _cholesky(
    x: Tensor, *, upper: bool = False, check_errors: bool = False
) -> tuple[Tensor, Tensor]:
    require_square("cholesky", x)
    rest = x.mT if upper else x
    positions, factor = torch.arange(x.size(-1)), torch.zeros(x.shape, dtype=x.dtype)
    failed = torch.zeros(x.shape[:-2], dtype=torch.int64)
    for at in range(x.size(-1)):
        pivot = rest[..., at, at]
        failed = failed.masked_fill((failed == 0) & ~(pivot > 0), at + 1)
        root = pivot.sqrt()[..., None]
        column = (rest[..., at] / root).where(positions > at, 0).where(positions != at, root)
        factor = factor.where(positions != at, column[..., None])
        rest = rest - column[..., None] * column[..., None, :]
    if check_errors:
        aten._linalg_check_errors(failed, "cholesky", is_matrix=x.ndim == 2)
    return factor.mT.contiguous() if upper else factor, failed.int()


def _check(failed: Tensor, name: str, *, is_matrix: bool = True) -> None:
    torch._assert_async(
        (failed == 0).all(), f"{name}: a matrix is singular or not positive definite"
    )


def solve_triangular(
    matrix: Tensor, x: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    require_square("solve_triangular", matrix)
    if not left:
        turned = solve_triangular(matrix.mT, x.mT, upper=not upper, unitriangular=unitriangular)
        return turned.mT.contiguous()
    size = matrix.size(-1)
    if x.ndim < 2 or x.size(-2) != size or x.dtype is not matrix.dtype:
        raise RuntimeError(f"cannot solve {list(matrix.shape)} for {x.dtype}{list(x.shape)}")
    rows = torch.arange(size)[:, None]
    x = x.expand(*torch.broadcast_shapes(matrix.shape[:-2], x.shape[:-2]), *x.shape[-2:]).clone()  # type: ignore[no-untyped-call]
    for at in reversed(range(size)) if upper else range(size):
        column, solved = matrix[..., at : at + 1], x[..., at : at + 1, :]
        if not unitriangular:
            solved = solved / column[..., at : at + 1, :]
        x = (x - column * solved).where(
            rows < at if upper else rows > at, x.where(rows != at, solved)
        )
    return x


def _cholesky_solve(x: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = factor.mT if upper else factor
    return solve_triangular(lower.mT, solve_triangular(lower, x, upper=False), upper=True)


def _cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    require_square("cholesky_inverse", factor)
    return _cholesky_solve(torch.eye(factor.size(-1), dtype=factor.dtype), factor, upper)


DEFINITIONS: Definitions = {
    aten.linalg_qr.default: _qr,
    aten.linalg_cholesky_ex.default: _cholesky,
    aten._linalg_check_errors.default: _check,
    aten.linalg_solve_triangular.default: solve_triangular,
    aten.cholesky_solve.default: _cholesky_solve,
    aten.cholesky_inverse.default: _cholesky_inverse,
}
