"""Run PyTorch's own OpInfo samples on the reference interpreter, forward and backward.

    python tools/conformance.py                 every operation; rewrites documents/operations.md
    python tools/conformance.py conv2d sort     only those whose names contain these words
    python tools/conformance.py --exact         under `smc.exact`, in place of `smc.call`

The exit status is 1 if any sample gives a wrong answer.
"""

import argparse
import math
import re
import statistics
import sys
import warnings
from collections import Counter
from pathlib import Path

import torch
from attrs import Factory, define
from returns.result import Failure, Success
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import spectralmc as smc

ROOT = Path(__file__).parent.parent
DOCUMENT = ROOT / "documents" / "operations.md"
GROUPS = ROOT / "tools" / "conformance_operations.txt"

DTYPES = ("float32", "bfloat16", "int64", "bool", "complex64")
TOLERANCES = {
    torch.float64: 1e-10,
    torch.complex128: 1e-10,
    torch.float32: 2e-5,
    torch.complex64: 2e-5,
    torch.float16: 4e-3,
    torch.bfloat16: 3e-2,
}
SLACK = 4
"""In an ill-conditioned case we may be this many times as far from a float64 run as PyTorch is."""
# PyTorch leaves open which of equal elements these pick, so we compare the elements picked.
TIE_BREAKING = {"topk", "kthvalue", "median", "nanmedian", "mode", "msort"}


@define
class Tally:
    passed: int = 0
    drawn: int = 0
    """Samples with random or uninitialised results, of which only types and shapes can agree."""
    unanswered: int = 0
    """Samples on which PyTorch itself raises, forward or backward."""
    refused: Counter = Factory(Counter)
    wrong: list = Factory(list)
    errors: list = Factory(list)
    """For float32 results: our distance from a float64 run, and stock PyTorch's."""


def groups():
    """Each heading, with its OpInfos. A name stands for all of its variants."""
    found = {}
    for block in GROUPS.read_text().strip().split("\n\n"):
        heading, *lines = block.splitlines()
        names = " ".join(lines).replace("F.", "nn.functional.").split()
        found[heading] = [op for name in names for op in op_db if op.name == name]
    return found


def with_gradients(op, sample):
    """The sample as a function of its tensors that also gives their gradients; and the tensors."""
    leaves, layout = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [n for n, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    differentiable = {place: leaves[place].requires_grad for place in places}
    tied = op.name in TIE_BREAKING and sample.input.unique().numel() < sample.input.numel()

    def function(*tensors):
        given = list(leaves)
        for place, tensor in zip(places, tensors, strict=True):
            given[place] = tensor.clone().requires_grad_(differentiable[place] and not tied)
        first, args, kwargs = pytree.tree_unflatten(given, layout)
        if op.name in ("sort", "argsort") and not args:
            kwargs |= {"stable": True}  # ours always is, and PyTorch's only when asked
        results = pytree.tree_leaves(op(first, *args, **kwargs))
        if tied and len(results) == 2:
            results[1] = first.flatten()[_picked(op, first, args, kwargs, results[1])].sort()[0]
        outputs = [y for y in results if isinstance(y, torch.Tensor) and y.requires_grad]
        inputs = [given[place] for place in places if given[place].requires_grad]
        if not outputs or not inputs:
            return results
        weights = [_cotangent(y) for y in outputs]
        gradients = torch.autograd.grad(outputs, inputs, weights, materialize_grads=True)
        return [*results, *gradients]

    return function, [leaves[place].detach().contiguous() for place in places]


def _picked(op, x, args, kwargs, index):
    position = 0 if op.name in ("median", "nanmedian", "mode") else 1
    axis = args[position] if len(args) > position else kwargs.get("dim", -1)
    index = index if index.ndim == x.ndim else index.unsqueeze(axis)
    return torch.arange(x.numel()).reshape(x.shape).gather(axis, index).flatten()


def _cotangent(y):
    """Small odd multiples of 1/8, exact in every type."""
    count = y.numel() * (1 + y.is_complex())
    numbers = torch.tensor([(n * 7 % 19 - 8.5) / 4 for n in range(count)], dtype=torch.float64)
    numbers = torch.complex(numbers[::2], numbers[1::2]) if y.is_complex() else numbers
    return numbers.reshape(y.shape).to(y.dtype)


def _wide(x):
    if x.is_floating_point() or x.is_complex():
        return x.detach().to(torch.promote_types(x.dtype, torch.float64))
    return x


def distance(actual, expected):
    """The largest error, relative to the largest element or to 1 if that is more."""
    actual, expected = _wide(actual), _wide(expected)
    finite = expected.isfinite()
    if not torch.allclose(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    if not finite.any():
        return 0.0
    error = (actual - expected)[finite].abs().nan_to_num(math.inf).max()
    return float(error / expected[finite].abs().max().clamp_min(1))


def _disagreement(actual, stock, wide, tolerance, tally):
    if not isinstance(stock, torch.Tensor):
        return None if actual == stock else f"{actual} for {stock}"
    if stock.dtype not in TOLERANCES:
        return None if torch.equal(actual, stock) else "other elements"
    error = distance(actual, stock)
    if wide is not None and wide.shape == stock.shape:
        ours, theirs = distance(actual, wide), distance(stock, wide)
        error = min(error, ours)
        if theirs < math.inf:
            tolerance = max(tolerance, SLACK * theirs)
        if stock.dtype is torch.float32 and 0 < theirs < 1e-4:
            tally.errors.append((ours, theirs))
    return f"off by {error:.2g}" if error > max(tolerance, TOLERANCES[stock.dtype]) else None


def _types(results):
    return [(y.dtype, y.shape) if isinstance(y, torch.Tensor) else type(y) for y in results]


def _exactly(function, tensors, watching):
    try:
        with smc.exact(smc.Session(smc.Reference(), wrappers=[watching]), seed=0):
            return Success(function(*tensors))
    except smc.Failed as failed:
        return Failure(failed.error)


def _called(function, tensors, watching):
    return smc.run(smc.call(function, *tensors), smc.Reference(), wrappers=[watching])


def _draws(graph):
    return any(each.dtype.value == "uint64" for each in graph.input_types.values())


def check(op, sample, dtype, tally, computed=_called):
    function, tensors = with_gradients(op, sample)
    try:
        stock = function(*tensors)
    except (RuntimeError, NotImplementedError):
        tally.unanswered += 1
        return
    try:
        wide = function(*map(_wide, tensors))
    except (RuntimeError, NotImplementedError):
        wide = [None] * len(stock)
    random = []

    def watching(perform):
        def watched(effect):
            random.append(isinstance(effect, smc.Infer) and _draws(effect.graph))
            return perform(effect)

        return watched

    try:
        outcome = computed(function, tensors, watching)
    except Exception as error:  # a crash counts against us, and the other samples still run
        tally.wrong.append(f"{dtype} {sample.summary()}: {error!r} from {error.__cause__!r}")
        return
    if isinstance(outcome, Failure):
        tally.refused[re.sub(r"\n    at .*", "", str(outcome.failure()))] += 1
        return
    actual = outcome.unwrap()
    if _types(actual) != _types(stock):
        tally.wrong.append(f"{dtype} {sample.summary()}: {_types(actual)} for {_types(stock)}")
    elif any(random) or "empty" in op.name:
        tally.drawn += 1
    else:
        triples = enumerate(zip(actual, stock, wide, strict=True))
        faults = {n: _disagreement(*each, TOLERANCES.get(dtype, 0), tally) for n, each in triples}
        faults = {position: fault for position, fault in faults.items() if fault}
        tally.wrong += [f"{dtype} {sample.summary()}: {faults}"] * bool(faults)
        tally.passed += not faults


def tallied(op, dtypes, at_most, *, exact=False):
    tally = Tally()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for dtype in (getattr(torch, name) for name in dtypes):
            if dtype in op.supported_dtypes("cpu"):
                differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes(
                    "cpu"
                )
                torch.manual_seed(0)
                samples = list(op.sample_inputs("cpu", dtype, requires_grad=differentiable))
                for sample in samples[:: math.ceil(len(samples) / at_most) or 1]:
                    check(op, sample, dtype, tally, _exactly if exact else _called)
    return tally


def _row(name, tallies):
    passed, drawn = sum(t.passed for t in tallies), sum(t.drawn for t in tallies)
    refused, wrong = sum(t.refused.total() for t in tallies), sum(len(t.wrong) for t in tallies)
    errors = [pair for tally in tallies for pair in tally.errors]
    ratio = ""
    if errors:
        ours, theirs = (statistics.fmean(column) for column in zip(*errors, strict=True))
        ratio = f"{ours / theirs:.1f}"
    return f"| {name} | {passed} | {drawn} | {refused} | {wrong} | {ratio} |"


def table(results):
    head = "| {} | Passed | Drawn | Refused | Wrong | Error |\n|---|--:|--:|--:|--:|--:|".format
    everything = {h: [t for ts in group.values() for t in ts] for h, group in results.items()}
    lines = [f"Measured with torch {torch.__version__}.", "", head("Group")]
    lines += [_row(heading, tallies) for heading, tallies in everything.items()]
    lines.append(_row("All", [tally for tallies in everything.values() for tally in tallies]))
    for heading, group in results.items():
        lines += ["", f"### {heading}", "", head("Operation")]
        lines += [_row(f"`{name}`", tallies) for name, tallies in group.items()]
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    parser.add_argument(
        "--at-most", type=int, default=sys.maxsize, help="samples of each operation and type"
    )
    parser.add_argument("--exact", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    results, wrong = {}, 0
    for heading, ops in groups().items():
        for op in ops:
            if options.words and not any(w in op.name or w == heading for w in options.words):
                continue
            tally = tallied(op, options.dtypes, options.at_most, exact=options.exact)
            name = op.name.replace("nn.functional.", "F.")
            results.setdefault(heading, {}).setdefault(name, []).append(tally)
            wrong += len(tally.wrong)
            notes = [f"refused {count}: {why}" for why, count in tally.refused.items()]
            notes += [f"{tally.unanswered} fail in PyTorch itself"] * bool(tally.unanswered)
            notes += [f"WRONG {fault}" for fault in tally.wrong]
            print(_row(op.full_name, [tally]), *(f"\n    {note}" for note in notes), flush=True)
    if not sys.argv[1:]:
        marker = "<!-- tools/conformance.py writes the rest -->"
        text = DOCUMENT.read_text().partition(marker)[0]
        DOCUMENT.write_text(f"{text}{marker}\n\n{table(results)}\n")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
