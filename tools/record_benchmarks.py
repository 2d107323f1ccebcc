"""Record the benchmarks' digests: python tools/record_benchmarks.py [--replace] RESULTS.json ...

Each file is what `spectralmc bench --json` or `spectralmc validate --json` printed. A digest that
is already recorded changes only with --replace, which is for a deliberate change to a benchmark or
to the contract. Files that disagree with each other are always refused.
"""

import argparse
import json
from pathlib import Path

from spectralmc.checks.benchmarks.suite import DIGESTS


def merged(recorded, reports, replace):
    fresh = {}
    for report in reports:
        for row in filter(lambda row: row.get("digest"), report["benchmarks"]):
            name, entry = row["name"], {"digest": row["digest"], "source": report["device"]}
            earlier = fresh.get(name) or (None if replace else recorded.get(name)) or entry
            if earlier["digest"] != entry["digest"]:
                raise SystemExit(f"{name}: {entry['source']} differs from {earlier['source']}")
            fresh[name] = earlier
    return recorded | fresh


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, metavar="RESULTS.json")
    parser.add_argument("--replace", action="store_true")
    options = parser.parse_args()
    path = Path(DIGESTS)
    reports = [json.loads(each.read_text()) for each in options.results]
    entries = merged(json.loads(path.read_text()), reports, options.replace)
    path.write_text(json.dumps(entries, indent=1, sort_keys=True) + "\n")
    print(f"{len(entries)} digests are recorded")


if __name__ == "__main__":
    main()
