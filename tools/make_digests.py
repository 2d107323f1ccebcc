"""Regenerate the proof suite's digests: python tools/make_digests.py [CASE ...]

Run it for a new case, or after a deliberate change to the contract. Never run it to make a
difference go away.
"""

import argparse
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import spectralmc as smc
from effects.devices import parse_device
from spectralmc.checks.proof.checking import DIGESTS, Verdict, output_digests
from spectralmc.checks.proof.suite import CASES, SUITES


def compute(case, device):
    start = time.monotonic()
    return output_digests(smc.unwrap(smc.run(CASES[case], device))), time.monotonic() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="by default all")
    parser.add_argument(
        "--device", default="reference", help="another only if the reference would take hours"
    )
    options = parser.parse_args()
    device = parse_device(options.device)
    if device is None:
        parser.error(f"{options.device!r} names no device")
    if unknown := [case for case in options.cases if case not in CASES]:
        parser.error(f"no case is called {unknown[0]}; the cases are {', '.join(CASES)}")
    path, fresh = Path(DIGESTS), {}
    before = json.loads(path.read_text())
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        # The long runs come last in the suite, and should start first.
        jobs = {
            case: pool.submit(compute, case, device) for case in [*(options.cases or CASES)][::-1]
        }
        for case, job in reversed(jobs.items()):
            digests, seconds = job.result()
            changed = Verdict(case, digests, before.get(case, {}).get("digests", {})).differing
            print(f"{case}: {len(changed)} of {len(digests)} changed, {seconds:.0f} s", flush=True)
            contract = next(name for name, suite in SUITES.items() if case in suite)
            fresh[case] = {"contract": contract, "source": str(device), "digests": digests}
    # Read again, in case other cases were regenerated meanwhile.
    entries = json.loads(path.read_text()) | fresh
    path.write_text(json.dumps({c: entries[c] for c in CASES if c in entries}, indent=1) + "\n")


if __name__ == "__main__":
    main()
