"""Rough Bergomi call prices from a long simulation that shares nothing with SpectralMC's.

python tools/rough_bergomi_reference.py OUT.csv [--device cuda] [--steps 2048] [--paths 2097152]

It is stock torch in float64, on pseudo-random numbers. The rough process is drawn exactly on the
grid, by Cholesky's method. `coarse` is the price from every fourth date of the same paths, which
shows what the grid still costs. The file of this name beside it is the output with the defaults.
"""

import argparse
import csv
import itertools
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from scipy.special import hyp2f1

RUN_FILE = Path(__file__).parents[1] / "examples" / "rough-bergomi.toml"
STORED = Path(__file__).with_suffix(".csv")
MONEYNESS = np.linspace(-2.5, 2.0, 10)
"""log(strike / forward), in units of the return's standard deviation."""
CHUNK = 1 << 15
HEADER = "set", "hurst", "eta", "expiry", "xi0", "rho", "strike", "call", "std_error", "coarse"


def design(box):
    """For each Hurst exponent, pairs (eta, expiry), and for each of those, pairs (xi0, rho).

    Points that share the first three share their paths.
    """
    generator = np.random.default_rng(2016)

    def drawn(name, forth=np.positive, back=np.positive):
        return round(float(back(generator.uniform(*forth(box[name])))), 4)

    def pairs():
        return [(drawn("xi0", np.sqrt, np.square), drawn("rho")) for _ in range(3)]

    edges = np.linspace(*box["hurst"], 11)
    for low, high in itertools.pairwise(edges):
        clocks = {(drawn("eta"), drawn("expiry", np.log, np.exp)): pairs() for _ in range(6)}
        yield "random", round(generator.uniform(low, high), 4), clocks
    for hurst in box["hurst"]:
        ends = list(itertools.product(box["xi0"], box["rho"]))
        yield "corners", hurst, dict.fromkeys(itertools.product(box["eta"], box["expiry"]), ends)


def covariances(hurst, steps):
    """On [0, 1]: of Y at the steps' ends with itself, and with the normalised increments."""
    times, power = np.arange(1, steps + 1) / steps, hurst + 0.5
    later, earlier = np.tril_indices(steps)
    t, s = times[later], times[earlier]
    own, cross = np.zeros((2, steps, steps))
    own[later, earlier] = own[earlier, later] = (
        2 * hurst / power * s**power * t ** (power - 1) * hyp2f1(1 - power, 1, power + 1, s / t)
    )
    swept = (t - s + 1 / steps) ** power - (t - s) ** power
    cross[later, earlier] = np.sqrt(2 * hurst * steps) / power * swept
    return own, cross


def integrals(hurst, matrices, spreads, paths, device):
    """[spreads, fine or coarse, paths]: of V dt and of sqrt(V) dW, where V has the mean 1."""
    own, cross = (torch.tensor(each, device=device) for each in matrices)
    rest, steps = torch.linalg.cholesky(own - cross @ cross.T), len(own)
    variances = (torch.arange(steps, device=device, dtype=own.dtype) / steps) ** (2 * hurst)
    found = own.new_empty(2, len(spreads), 2, paths)
    for start in range(0, paths, 2 * CHUNK):
        normals, others = torch.randn(2, steps, CHUNK, device=device, dtype=own.dtype)
        rough = (cross @ normals).addmm_(rest, others).roll(1, 0)
        rough[0] = 0
        shocks = normals, normals.view(-1, 4, CHUNK).sum(1)
        for (at, spread), sign in itertools.product(enumerate(spreads), (1, -1)):
            root = torch.add(-(spread**2) / 4 * variances[:, None], rough, alpha=sign * spread / 2)
            root.exp_()
            place = slice(start + (sign < 0), start + 2 * CHUNK, 2)
            for grid, every in enumerate((root, root[::4])):
                found[0, at, grid, place] = torch.linalg.vector_norm(every, dim=0) ** 2 / len(every)
                found[1, at, grid, place] = sign * (every * shocks[grid]).sum(0) / steps**0.5
    return found


def calls(area, noise, variance, rho, strikes):
    """Black's formula given the variance's path, with that path's forward as a control."""
    forward = torch.exp(rho * variance**0.5 * noise - rho * rho * variance * area / 2)
    deviation = torch.sqrt((1 - rho * rho) * variance * area)
    strikes = torch.tensor(strikes, device=area.device)[:, None]
    d1 = torch.log(forward / strikes) / deviation + deviation / 2
    values = forward * torch.special.ndtr(d1) - strikes * torch.special.ndtr(d1 - deviation)
    values, control = values.view(len(strikes), -1, 2).mean(2), forward.view(-1, 2).mean(1) - 1
    slope = (values - values.mean(1, keepdim=True)) @ control / (control @ control + 1e-30)
    values = values - slope[:, None] * control
    return values.mean(1).tolist(), (values.std(1) / len(control) ** 0.5).tolist()


def rows(label, hurst, clocks, areas, noises):
    for ((eta, expiry), pairs), area, noise in zip(clocks.items(), areas, noises, strict=True):
        for xi0, rho in pairs:
            strikes = np.exp(np.sqrt(xi0 * expiry) * MONEYNESS).round(4)
            fine, errors = calls(area[0], noise[0], xi0 * expiry, rho, strikes)
            coarse, _ = calls(area[1], noise[1], xi0 * expiry, rho, strikes)
            for strike, *results in zip(strikes, fine, errors, coarse, strict=True):
                yield label, hurst, eta, expiry, xi0, rho, strike, *(f"{x:.7f}" for x in results)


def stored_calls(label):
    """The columns of the stored `random` or `corners` rows, and their prices with no grid.

    The grid's bias falls as steps^-(3H + 1/2), and no faster than 1 / steps.
    """
    table = np.genfromtxt(STORED, delimiter=",", names=True, dtype=None, encoding="ascii")
    table = table[table["set"] == label]
    order = np.minimum(3 * table["hurst"] + 0.5, 1)
    limits = table["call"] + (table["call"] - table["coarse"]) / (4**order - 1)
    return {name: table[name] for name in HEADER[1:7]}, limits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=2048, help="a multiple of 4")
    parser.add_argument("--paths", type=int, default=1 << 21, help=f"a multiple of {2 * CHUNK}")
    arguments = parser.parse_args()
    if arguments.steps % 4 or arguments.paths % (2 * CHUNK):
        parser.error(f"--steps is a multiple of 4, and --paths of {2 * CHUNK}")
    torch.manual_seed(0)
    plan = list(design(tomllib.loads(RUN_FILE.read_text())["box"]))
    with ThreadPoolExecutor() as pool, arguments.out.open("w", newline="", buffering=1) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(HEADER)
        every = pool.map(lambda each: covariances(each[1], arguments.steps), plan)
        for (label, hurst, clocks), matrices in zip(plan, every, strict=True):
            spreads = [eta * expiry**hurst for eta, expiry in clocks]
            found = integrals(hurst, matrices, spreads, arguments.paths, arguments.device)
            writer.writerows(rows(label, hurst, clocks, *found))


if __name__ == "__main__":
    main()
