"""The program that draws from a law, after refusing whatever has no meaning."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import TypeAlias, get_type_hints

import numpy as np
import torch

from effects.arrays import Array
from effects.compute import ComputeError, TransferError
from effects.errors import InvalidInput
from effects.graph import DType, Graph, Shape, Value, ops
from effects.numerics.distributions import Draws
from effects.numerics.philox import Key
from effects.program import Steps, fail, program
from spectralmc.graphs import evaluate
from spectralmc.random import laws
from spectralmc.random.domains import Domain, Numbers

SampleError: TypeAlias = InvalidInput | TransferError | ComputeError

_DTYPES = {torch.float32: DType.F32, torch.float64: DType.F64}
_MOST_NUMBERS = 1 << 29


@program
def sample(
    law: laws.Law,
    shape: int | Sequence[int] = (),
    *,
    seed: int,
    step: int = 0,
    stream: int = 0,
    offset: int = 0,
    dtype: torch.dtype = torch.float32,
) -> Steps[torch.Tensor, SampleError]:
    """The samples numbered from `offset` on, as a host tensor. Vectors add a last axis to `shape`.

    `dtype` is that of real results; counts are int64.
    """
    if type(law) not in laws.SAMPLERS:
        raise TypeError(f"expected a law such as Normal(), received {law!r}")
    extents = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    names = {"seed": seed, "step": step, "stream": stream}
    for problem in _request_problems(extents, {**names, "offset": offset}, dtype):
        yield from fail(problem)
    extents = tuple(map(int, extents))

    # Seeds and parameters are inputs, so that one compiled kernel serves all their values.
    inputs = {name: Array.of(number, DType.U64) for name, number in names.items()}
    numbers: dict[str, Numbers] = {}
    arguments: dict[str, Value | int] = {}
    for name, hint in get_type_hints(type(law), include_extras=True).items():
        domain: Domain = hint.__metadata__[0]
        given = _numbers(getattr(law, name))
        reason = given if isinstance(given, str) else _fault(law, given, domain, extents)
        if isinstance(given, str) or reason:
            return (yield from fail(InvalidInput(f"{type(law).__name__}.{name}", reason)))
        numbers[name] = given
        if domain.fixes_shape:
            arguments[name] = int(given)
        else:
            inputs[name] = Array.of(given)
            arguments[name] = ops.placeholder(name, DType.F64, given.shape)
    for reason in _conflicts(law, numbers, _DTYPES[dtype]):
        yield from fail(InvalidInput(type(law).__name__, reason))

    for problem in _size_problems(law, numbers, math.prod(extents), int(offset)):
        yield from fail(problem)

    start: int | Value = 0
    if offset:
        inputs["offset"], start = Array.of(offset, DType.I64), ops.placeholder("offset", DType.I64)
    key = Key(*(ops.placeholder(name, DType.U64) for name in names))
    result = laws.SAMPLERS[type(law)](Draws(key, extents, _DTYPES[dtype], start), **arguments)
    outputs = yield from evaluate(Graph.of({"samples": result}), inputs)
    return torch.from_numpy(outputs["samples"].data)


def _is_whole(number: object) -> bool:
    return isinstance(number, Integral) and 0 <= int(number) < 1 << 64


def _request_problems(
    extents: Shape, numbers: Mapping[str, int], dtype: torch.dtype
) -> Iterator[InvalidInput]:
    if not all(_is_whole(extent) for extent in extents):
        yield InvalidInput("shape", f"needs whole numbers of at least 0, received {extents}")
    for name, number in numbers.items():
        if not _is_whole(number):
            yield InvalidInput(name, f"must be a whole number in [0, 2^64), received {number!r}")
    if dtype not in _DTYPES:
        yield InvalidInput("dtype", f"must be torch.float32 or torch.float64, received {dtype!r}")


def _size_problems(
    law: laws.Law, numbers: Mapping[str, Numbers], count: int, offset: int
) -> Iterator[InvalidInput]:
    if isinstance(law, laws.Dirichlet):
        length = numbers["concentration"].shape[-1]
    elif isinstance(law, laws.UnitCircle | laws.UnitDisc):
        length = 2
    else:
        length = int(numbers.get("dimensions", 1))
    if count * length > _MOST_NUMBERS:
        yield InvalidInput("shape", f"{count * length:,} numbers are over 2^29: draw in parts")
    period = 1 << 32 if isinstance(law, laws.Sobol) else (1 << 56) // length
    if offset + count > period:
        yield InvalidInput("offset", f"a stream has only {period:,} samples: use another stream")


def _numbers(given: object) -> Numbers | str:
    """The parameter in binary64, or why it cannot be."""
    if isinstance(given, torch.Tensor):
        if given.device.type != "cpu":
            return f"must be on the host, and is on {given.device}"
        given = (given.double() if given.is_floating_point() else given).detach().numpy()
    try:
        array = np.asarray(given)
    except ValueError:
        return "has rows of unequal length"
    if array.dtype.kind not in "biuf":
        return f"must hold real numbers, received {given!r}"
    return array.astype(np.float64)


def _fault(law: laws.Law, given: Numbers, domain: Domain, extents: Shape) -> str:
    wrong = given[~(np.isfinite(given) & domain.holds(given))]
    if wrong.size:
        return f"must be {domain.description}, received {float(wrong[0])}"
    if domain.fixes_shape:
        return "must be a single number" if given.shape else ""
    batch = given.shape
    if isinstance(law, laws.Dirichlet):
        if not batch or batch[-1] == 0:
            return "needs a last axis, with an element for each component"
        batch = batch[:-1]
    pairs = zip(reversed(batch), reversed(extents), strict=False)
    if len(batch) > len(extents) or any(own not in (1, wanted) for own, wanted in pairs):
        return f"has shape {given.shape}, which does not broadcast to the sample's {extents}"
    return ""


def _conflicts(law: laws.Law, numbers: Mapping[str, Numbers], dtype: DType) -> Iterator[str]:
    if isinstance(law, laws.Uniform | laws.Normal | laws.LogNormal):
        # These three work in the result's own type.
        for name, given in numbers.items():
            if (abs(given) > np.finfo(dtype.numpy).max).any():
                yield f"{name} is too large for {dtype}"
    if isinstance(law, laws.Uniform) and not np.all(
        numbers["low"].astype(dtype.numpy) < numbers["high"].astype(dtype.numpy)
    ):
        yield f"low must be below high in {dtype}"
    if isinstance(law, laws.Pert | laws.Triangular):
        low, mode, high = numbers["low"], numbers["mode"], numbers["high"]
        if not np.all((low < high) & (low <= mode) & (mode <= high)):
            yield "needs low <= mode <= high, and low < high"
        if np.any(high / 2 - low / 2 > np.finfo(np.float64).max / 2):
            yield "high - low overflows"
    if isinstance(law, laws.Hypergeometric):
        for name in ("marked", "drawn"):
            if np.any(numbers[name] > numbers["population"]):
                yield f"{name} cannot exceed the population"
