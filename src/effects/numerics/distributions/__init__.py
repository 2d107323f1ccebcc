"""Random variables by key: `gamma(Draws(key, shape), 2.0)`.

Parameters are numbers or Values, and are not checked here. `documents/randomness.md` lists them.
"""

from effects.numerics.distributions.continuous import (
    beta,
    cauchy,
    chi_squared,
    exponential,
    fisher_f,
    gamma,
    inverse_gaussian,
    log_normal,
    normal,
    pareto,
    pert,
    student_t,
    triangular,
    uniform,
    weibull,
)
from effects.numerics.distributions.discrete import (
    bernoulli,
    binomial,
    geometric,
    hypergeometric,
    poisson,
    zeta,
    zipf,
)
from effects.numerics.distributions.draws import Draws
from effects.numerics.distributions.multivariate import (
    dirichlet,
    sobol,
    unit_ball,
    unit_circle,
    unit_disc,
    unit_sphere,
)

__all__ = [
    "Draws",
    "bernoulli",
    "beta",
    "binomial",
    "cauchy",
    "chi_squared",
    "dirichlet",
    "exponential",
    "fisher_f",
    "gamma",
    "geometric",
    "hypergeometric",
    "inverse_gaussian",
    "log_normal",
    "normal",
    "pareto",
    "pert",
    "poisson",
    "sobol",
    "student_t",
    "triangular",
    "uniform",
    "unit_ball",
    "unit_circle",
    "unit_disc",
    "unit_sphere",
    "weibull",
    "zeta",
    "zipf",
]
