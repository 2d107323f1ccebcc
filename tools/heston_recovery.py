"""How well calibration recovers Heston's parameters from exact quotes, as relative errors.

python tools/heston_recovery.py RUN_FOLDER
"""

import sys

import numpy as np
import pandas as pd
from heston_accuracy import NAMES, exact_calls, random_points, smiles

import spectralmc as smc
from spectralmc import pricing

CHAINS = 20
EXPIRIES = np.array([0.05, 0.1, 0.25, 0.5, 1, 2])
PARAMETERS = list(NAMES[:-1])


@smc.program
def errors(run_folder):
    pricer = yield from pricing.load(run_folder)
    points, found = pd.DataFrame(random_points(pricer.settings.box, CHAINS)), []
    for _, truth in points[PARAMETERS].iterrows():
        repeated = {name: np.full(len(EXPIRIES), value) for name, value in truth.items()}
        calls = pd.DataFrame(smiles({**repeated, "expiry": EXPIRIES}))
        sources = {"QuantLib": exact_calls(calls), "own": (yield from pricing.price(pricer, calls))}
        for source, prices in sources.items():
            puts = calls.assign(type="put", price=prices - 1 + calls.strike)
            quotes = pd.concat([calls.assign(price=prices), puts]).drop(columns="spot")
            fit = yield from pricing.calibrate(pricer, quotes)
            found.append({"quotes": source, **abs(pd.Series(fit.parameters) / truth - 1)})
    return pd.DataFrame(found).groupby("quotes").agg(["median", "max"]).stack().to_string()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(smc.unwrap(smc.run(errors(sys.argv[1]), smc.Cpu())))
