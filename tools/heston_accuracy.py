"""The errors of a trained Heston pricer against QuantLib, on a spot of 1.

python tools/heston_accuracy.py RUN_FOLDER [--device cpu] [--contracts 2000]
"""

import argparse
import itertools

import numpy as np
import QuantLib as ql

import spectralmc as smc
from effects.devices import parse_device
from spectralmc import pricing

NAMES = ("v0", "kappa", "theta", "xi", "rho", "expiry")
MONEYNESS = np.linspace(-2.5, 2.0, 10)
"""log(strike / forward), in units of the return's standard deviation."""
LEAST_VALUE = 5e-4
BUMP = 2e-4
IN_BASIS_POINTS = ("price", "implied_vol")


def points_at(box, shares):
    """Uniform in the volatilities, log-uniform in kappa and expiry, uniform in the rest."""
    rooted, logged = (np.sqrt, np.square), (np.log, np.exp)
    scales = {"v0": rooted, "theta": rooted, "kappa": logged, "expiry": logged}
    points = {}
    for name, share in zip(NAMES, np.transpose(shares), strict=True):
        forth, back = scales.get(name, (np.positive, np.positive))
        low, high = forth(box[name])
        points[name] = np.clip(back(low + share * (high - low)), *box[name])
    return points


def random_points(box, count):
    return points_at(box, np.random.default_rng(2008).random((count, len(NAMES))))


def corners(box):
    return points_at(box, list(itertools.product((0.0, 1.0), repeat=len(NAMES))))


def smiles(points):
    """Ten calls on a spot of 1 for each point, as columns."""
    v0, kappa, theta, _, _, expiry = (points[name] for name in NAMES)
    variance = theta * expiry - (v0 - theta) * np.expm1(-kappa * expiry) / kappa
    strikes = np.exp(np.sqrt(variance)[:, None] * MONEYNESS).ravel()
    repeated = {name: np.repeat(points[name], len(MONEYNESS)) for name in NAMES}
    return {"type": "call", "spot": 1.0, "strike": strikes, "rate": 0, "dividend": 0, **repeated}


def exact_calls(contracts):
    """QuantLib counts whole days, so each contract gets the clock on which it expires at 1."""
    today = ql.Date(1, 1, 2025)
    ql.Settings.instance().evaluationDate = today
    flat = ql.YieldTermStructureHandle(ql.FlatForward(today, 0.0, ql.Actual365Fixed()))
    spot, exercise = ql.QuoteHandle(ql.SimpleQuote(1.0)), ql.EuropeanExercise(today + 365)
    prices = []
    columns = (contracts[name] for name in ("strike", *NAMES))
    for strike, v0, kappa, theta, xi, rho, expiry in zip(*columns, strict=True):
        rates = (float(each * expiry) for each in (v0, kappa, theta, xi))
        model = ql.HestonModel(ql.HestonProcess(flat, flat, spot, *rates, float(rho)))
        option = ql.VanillaOption(ql.PlainVanillaPayoff(ql.Option.Call, float(strike)), exercise)
        option.setPricingEngine(ql.AnalyticHestonEngine(model))
        prices.append(option.NPV())
    return np.array(prices)


def implied_vols(contracts, calls):
    """NaN where the time value is under LEAST_VALUE."""
    vols = np.full(len(calls), np.nan)
    for row, (strike, call) in enumerate(zip(contracts["strike"], calls, strict=True)):
        if call - max(1 - strike, 0) > LEAST_VALUE:
            vols[row] = ql.blackFormulaImpliedStdDev(
                ql.Option.Call, strike, 1, call, 1, 0, 0.3, 1e-12
            )
    return vols / np.sqrt(contracts["expiry"])


def exact_figures(contracts):
    """QuantLib's engine has no Greeks, so these are its central differences."""

    def moved(name):
        return [exact_calls({**contracts, name: contracts[name] * (1 + h)}) for h in (BUMP, -BUMP)]

    def slope(name):
        up, down = moved(name)
        return (up - down) / (2 * BUMP * contracts[name])

    calls, (up, down) = exact_calls(contracts), moved("strike")
    by_log_strike = (up - down) / (2 * BUMP)
    return {
        "price": calls,
        "implied_vol": implied_vols(contracts, calls),
        # A price is homogeneous in the spot and the strike.
        "delta": calls - by_log_strike,
        "gamma": (up - 2 * calls + down) / BUMP**2,
        "vega": 2 * np.sqrt(contracts["v0"]) * slope("v0"),
        "greek_theta": -slope("expiry"),
        "cdf": 1 + by_log_strike / contracts["strike"],
    }


def errors_of(pricer, contracts, run):
    exact = exact_figures(contracts)
    found = run(pricing.analyse(pricer, contracts))
    found |= run(pricing.distribution(pricer, {**contracts, "level": contracts["strike"]}))
    return {name: abs(found[name] - each)[~np.isnan(each)] for name, each in exact.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_folder")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--contracts", type=int, default=2000)
    arguments = parser.parse_args()
    device = parse_device(arguments.device)
    if device is None:
        parser.error(f"{arguments.device} names no device")
    pricer = smc.unwrap(smc.run(pricing.load(arguments.run_folder), device))
    if pricer.settings.model != "heston":
        parser.error(f"this run's model is {pricer.settings.model}")
    box = pricer.settings.box
    tests = {"random": random_points(box, arguments.contracts), "corners": corners(box)}
    for label, points in tests.items():
        found = errors_of(pricer, smiles(points), lambda p: smc.unwrap(smc.run(p, device)))
        for name, errors in found.items():
            errors, unit = (1e4 * errors, " bp") if name in IN_BASIS_POINTS else (errors, "")
            print(
                f"{label:8}{name:12}{len(errors):6}: RMSE {np.sqrt(np.mean(errors**2)):.3g}, "
                f"p99 {np.quantile(errors, 0.99):.3g}, max {errors.max():.3g}{unit}"
            )


if __name__ == "__main__":
    main()
