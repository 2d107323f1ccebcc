"""Operations whose results have a shape that depends on the data, in terms of a few of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, final

import torch
from attrs import frozen
from torch import Tensor
from torch._ops import OpOverload

from effects.capture import Definitions
from interpreters.capture.recording.data_dependence import check_mask, is_mask, masked_put

aten = torch.ops.aten
_LinAlgError = torch.linalg.LinAlgError  # type: ignore[attr-defined]

BY_STOCK = "nonzero", "unique_consecutive", "unique_dim_consecutive"
"""They only compare and copy, in order, so PyTorch does them once the host has their operand."""


def _equal(x: Tensor, y: Tensor) -> bool:
    return x.shape == y.shape and bool((x == y).all())


def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)  # type: ignore[no-untyped-call]
    return x.reshape(-1)[mask.reshape(-1)]


def _unique(
    x: Tensor, _sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    ascending, order = x.reshape(-1).sort(stable=True)
    values, groups, counts = aten.unique_consecutive(ascending, return_inverse, return_counts)
    return values, _unsorted(groups, order).view(x.shape) if return_inverse else groups, counts


def _unique_along(
    x: Tensor,
    dim: int,
    _sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    order = torch.arange(x.size(dim))
    for column in reversed(x.movedim(dim, -1).reshape(-1, len(order)).unbind()):
        order = order[column[order].argsort(stable=True)]
    values, groups, counts = aten.unique_dim_consecutive(
        x.index_select(dim, order), dim, True, True
    )
    return values, _unsorted(groups, order), counts


def _unsorted(x: Tensor, order: Tensor) -> Tensor:
    return torch.empty_like(x).index_copy_(0, order, x)


def _bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if x.ndim != 1 or x.is_floating_point() or (len(x) and int(x.min()) < 0):
        raise RuntimeError("bincount takes one axis of integers that are not negative")
    if weights is None:
        weights = torch.ones_like(x, dtype=torch.int64)
    elif weights.dtype is not torch.float32:
        weights = weights.double()
    bins = max(int(x.max()) + 1 if len(x) else 0, minlength)
    return weights.new_zeros(bins).index_add_(0, x.long(), weights)


def _check_factors(failed: Tensor, name: str, *, is_matrix: bool = True) -> None:
    """It waits for the device, as PyTorch does, since scripts catch this error and try again."""
    if not (failed == 0).all():
        raise _LinAlgError(f"{name}: a matrix is singular or not positive-definite")


DEFINITIONS: Definitions = {
    aten._linalg_check_errors.default: _check_factors,
    aten.equal.default: _equal,
    aten.allclose.default: lambda *given, **named: bool(torch.isclose(*given, **named).all()),
    aten.masked_select.default: _masked_select,
    aten._unique2.default: _unique,
    aten._unique.default: lambda *given, **named: _unique(*given, **named)[:2],
    aten.unique_dim.default: _unique_along,
    aten.bincount.default: _bincount,
    aten._convolution.default: lambda *given: aten.convolution(*given[:9]),
    aten._lazy_clone.default: torch.clone,
}


@final
@frozen
class Rewrite:
    """For an operation whose rule serves unless its arguments are of some kind."""

    applies: Callable[[Sequence[Any], dict[str, Any]], bool]
    instead: Callable[..., object]
    """It takes the operation, and then the arguments."""


def _by_positions(
    func: OpOverload, x: Tensor, indices: Sequence[Any], *rest: Any, **named: Any
) -> Any:
    if rest and (filled := masked_put(x, indices, *rest[:2])) is not None:
        return x.copy_(filled) if func._schema.is_mutable else filled
    positions: list[Tensor | None] = []
    for index in indices:
        if is_mask(index):
            check_mask(index, x, len(positions))
            positions += index.nonzero().unbind(1)
        else:
            positions.append(index)
    return func(x, positions, *rest, **named)


def _traced_convolution(_: OpOverload, *given: Any) -> Any:
    """`torch.jit.trace` records no `convolution`, but only the operation that ATen makes of it."""
    tracer: Any = torch._C._parse_dispatch_key("Tracer")
    with torch._C._SetExcludeDispatchKeyGuard(tracer, False):
        return aten._convolution(*given, False, False, True, True)


_MASKED = Rewrite(lambda given, _: any(map(is_mask, given[1])), _by_positions)

SOMETIMES = {
    **dict.fromkeys(("index", "index_put", "_index_put_impl"), _MASKED),
    "convolution": Rewrite(lambda *_: torch._C._is_tracing(), _traced_convolution),
    "repeat_interleave": Rewrite(
        lambda _, named: named.get("output_size") is None,
        lambda func, repeats, **_: func(repeats, output_size=int(repeats.sum())),
    ),
}
