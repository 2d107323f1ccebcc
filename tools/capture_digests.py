"""Which operations two versions of PyTorch capture differently, forward or backward.

python tools/capture_digests.py > A.json      under each version
python tools/capture_digests.py A.json B.json
"""

import json
import sys
import warnings
from pathlib import Path

SAMPLES = 4


def digests():
    import conformance
    import torch
    from returns.result import Success

    import spectralmc as smc

    warnings.simplefilter("ignore")
    found = {}
    for op in (op for group in conformance.groups().values() for op in group):
        if torch.float32 not in op.supported_backward_dtypes("cpu") or not op.supports_autograd:
            continue
        torch.manual_seed(0)
        samples = list(op.sample_inputs("cpu", torch.float32, requires_grad=True))
        for sample in samples[:: -(-len(samples) // SAMPLES) or 1]:
            function, tensors = conformance.with_gradients(op, sample)
            captured = smc.run(smc.Capture(function, tuple(tensors)), smc.Reference())
            digest = captured.unwrap().graph.digest if isinstance(captured, Success) else "refused"
            found.setdefault(op.name, {})[op.variant_test_name + sample.summary()] = digest
    return found


def differing(first, second):
    """Only samples that both versions have can be compared."""
    shared = {name: first[name].keys() & second.get(name, {}).keys() for name in first}
    names = [n for n, keys in shared.items() if any(first[n][k] != second[n][k] for k in keys)]
    return f"{len(names)} of {sum(map(bool, shared.values()))} differ: {', '.join(names)}"


if __name__ == "__main__":
    given = [json.loads(Path(name).read_text()) for name in sys.argv[1:]]
    print(differing(*given) if given else json.dumps(digests()))
