"""European and digital prices under GBM, Heston, Merton and Bates, by Fourier inversion."""

import itertools

import numpy as np
from scipy.integrate import quad


def characteristic_function(u, row):
    """Of log(S / F), under the model whose parameters the row has."""
    expiry, square = row["expiry"], u * u + 1j * u
    if "sigma" in row:
        exponent = -0.5 * row["sigma"] ** 2 * expiry * square
    else:
        kappa, xi = row["kappa"], row["xi"]
        beta = kappa - 1j * row["rho"] * xi * u
        root = np.sqrt(beta**2 + xi**2 * square)
        ratio, decay = (beta - root) / (beta + root), np.exp(-root * expiry)
        level = (beta - root) * expiry - 2 * np.log((1 - ratio * decay) / (1 - ratio))
        slope = (beta - root) * (1 - decay) / (1 - ratio * decay)
        exponent = (kappa * row["theta"] * level + row["v0"] * slope) / xi**2
    if "jump_rate" in row:
        mean, variance = row["jump_mean"], row["jump_sd"] ** 2
        jump = np.expm1(1j * u * mean - variance * u * u / 2)
        exponent += row["jump_rate"] * expiry * (jump - 1j * u * np.expm1(mean + variance / 2))
    return np.exp(exponent)


def exact_price(row):
    """`row` has the columns of a contracts file. The integrals are Lewis's."""
    discount = np.exp(-row["rate"] * row["expiry"])
    asset, cash = row["spot"] * np.exp(-row["dividend"] * row["expiry"]), row["strike"] * discount
    digital, moneyness = row.get("payoff") == "digital", np.log(asset / cash)

    def integrand(u):
        wave = np.exp(1j * u * moneyness) * characteristic_function(u - 0.5j, row)
        return (wave / (0.5 + 1j * u if digital else u * u + 0.25)).real

    ends = [0, *np.geomspace(1, 1e4, 25)]
    pieces = itertools.pairwise(ends)
    integral = sum(quad(integrand, *piece, epsabs=1e-13, limit=500)[0] for piece in pieces) / np.pi
    if digital:
        call = discount * np.sqrt(asset / cash) * integral
        return call if row["type"] == "call" else discount - call
    return (asset if row["type"] == "call" else cash) - np.sqrt(asset * cash) * integral
