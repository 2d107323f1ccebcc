"""Check each one-argument binary32 function on all 2^32 inputs against its documented bound.

The device compares every result with the binary64 function and keeps the worst input of each
block. PyTorch's binary64 functions, which share nothing with ours, then judge those inputs again,
so a fault common to both of our widths shows too.
"""

import argparse
import math
import re
import sys
from pathlib import Path

import numpy as np
import torch

import spectralmc as smc
from effects.arrays import Array
from effects.devices import parse_device
from effects.graph import DType, Graph, ops
from effects.numerics import functions
from spectralmc.graphs import evaluate

DOCUMENT = Path(__file__).parents[1] / "documents/functions.md"
CHUNK = 1 << 26
BLOCK = 1 << 12


def stated_bounds():
    """The document's table, as {name: (binary32 bound, binary64 bound)}."""
    rows = re.findall(r"^\| `(\w+)[^|]*\| ([\d.]+) \| ([\d.]+) \|", DOCUMENT.read_text(), re.M)
    return {name: (float(narrow), float(wide)) for name, narrow, wide in rows}


def _half_turns(x, function):
    whole = x.round()
    return function(x - whole) * (1 - 2 * (whole % 2))


_SAME_IN_TORCH = """exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh
asinh acosh atanh sigmoid erf erfc erfinv lgamma"""
ORACLES = {name: getattr(torch, name) for name in _SAME_IN_TORCH.split()} | {
    "softplus": lambda x: torch.logaddexp(x, torch.zeros_like(x)),
    "normal_cdf": lambda x: torch.erfc(-x / math.sqrt(2)) / 2,
    "normal_quantile": torch.special.ndtri,
    "sin_pi": lambda x: _half_turns(x, lambda r: torch.sin(math.pi * r)),
    "cos_pi": lambda x: _half_turns(x, lambda r: torch.sin(math.pi * (0.5 - r.abs()))),
}


def ours(name):
    if name in ("sin_pi", "cos_pi"):
        return lambda x: functions.sincos_pi(x)[name == "cos_pi"]
    return getattr(functions, name)


def bound(name, dtype):
    return stated_bounds()["sincos_pi" if name.endswith("_pi") else name][dtype == np.float64]


def oracle(name, x):
    with np.errstate(invalid="ignore"):
        return ORACLES[name](torch.from_numpy(x.astype(np.float64))).numpy()


def least_size(name, x):
    """What errors are measured against where the result itself is smaller."""
    return np.where(x < 0, np.maximum(oracle(name, -x), 1), 0) if name == "lgamma" else 0


def ulp_errors(result, exact, least=0):
    """Errors in units of the exact value's last place. `exact` has a wider type than `result`."""
    limits = np.finfo(result.dtype)
    # Infinity counts as the number that would follow the largest.
    ceiling = np.ldexp(exact.dtype.type(1), limits.maxexp)
    with np.errstate(invalid="ignore"):
        got, wanted = (np.clip(x.astype(exact.dtype), -ceiling, ceiling) for x in (result, exact))
        size = np.clip(np.maximum(abs(wanted), least), limits.tiny, limits.max)
        errors = np.ldexp(abs(got - wanted), limits.nmant + 1 - np.frexp(size)[1])
    return np.where(np.isnan(got) & np.isnan(wanted), 0, np.where(np.isnan(errors), np.inf, errors))


def _sweep_graph(name, count, stride):
    """For each block, the largest error's bits above those of its input."""
    bits = ops.placeholder("start", DType.U32) + ops.iota(count, DType.U32) * stride
    x = bits.bitcast(DType.F32)
    wide, ceiling = x.astype(DType.F64), math.ldexp(1, 128)
    got = ops.clamp(ours(name)(x).astype(DType.F64), -ceiling, ceiling)
    wanted = ops.clamp(ours(name)(wide), -ceiling, ceiling)
    size = abs(wanted)
    if name == "lgamma":
        size = ops.maximum(size, ops.select(x < 0, ops.maximum(functions.lgamma(-wide), 1), 0))
    size = ops.clamp(size, math.ldexp(1, -126), math.ldexp(1, 127))
    binade = (size.bitcast(DType.I64) & (0x7FF << 52)).bitcast(DType.F64)
    error = (abs(got - wanted) / binade * (1 << 23)).astype(DType.F32)
    error = ops.select(ops.is_nan(error), math.inf, error)
    error = ops.select(ops.is_nan(got) & ops.is_nan(wanted), 0, error)
    ranked = (error.bitcast(DType.I32).astype(DType.I64) << 32) | bits.astype(DType.I64)
    return Graph.of({"worst": ops.reduce_max(ops.reshape(ranked, (-1, BLOCK)), 1)})


@smc.program
def worst_case(name, stride):
    """The largest error in ULP over every `stride`-th bit pattern, and an input that has it."""
    total = -(-(1 << 32) // stride)
    count = min(CHUNK, -(-total // BLOCK) * BLOCK)
    sweep = _sweep_graph(name, count, stride)
    blocks = []
    for first in range(0, total, count):
        outputs = yield from evaluate(sweep, {"start": Array.of(first * stride, DType.U32)})
        blocks.append(outputs["worst"].data)
    x, swept = np.concatenate(blocks).view(np.float32).reshape(-1, 2).T.copy()
    alone = Graph.of({"y": ours(name)(ops.placeholder("x", DType.F32, x.shape))})
    result = (yield from evaluate(alone, {"x": Array.of(x)}))["y"].data
    errors = np.maximum(swept, ulp_errors(result, oracle(name, x), least_size(name, x)))
    return float(errors.max()), float(x[errors.argmax()])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", required=True, help="cpu, cuda[:N], rocm[:N] or reference")
    parser.add_argument("--stride", type=int, default=1, help="check every Nth bit pattern")
    parser.add_argument("names", nargs="*", help=f"by default all of: {' '.join(ORACLES)}")
    options = parser.parse_args(arguments)
    device = parse_device(options.device)
    if device is None:
        parser.error(f"{options.device!r} is not a device")
    if not 1 <= options.stride < 1 << 32:
        parser.error("--stride must be from 1 to 2^32 - 1")
    if unknown := sorted(set(options.names) - set(ORACLES)):
        parser.error(f"no one-argument function is called {', '.join(unknown)}")
    failed = False
    for name in options.names or ORACLES:
        try:
            error, where = smc.unwrap(smc.run(worst_case(name, options.stride), device))
        except smc.Failed as failure:
            parser.exit(2, f"{failure}\n")
        limit = bound(name, np.float32)
        failed |= error > limit
        verdict = "EXCEEDS" if error > limit else "within"
        print(f"{name:16} {error:6.3f} ULP at {where:<16.9g} {verdict} {limit:g}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
