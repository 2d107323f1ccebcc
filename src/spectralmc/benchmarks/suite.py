"""Every benchmark, in the order in which they run."""

from spectralmc.benchmarks import paths, products, uploads

BENCHMARKS = (*products.BENCHMARKS, *paths.BENCHMARKS, *uploads.BENCHMARKS)
