"""The law of the underlying at expiry: moments, density, quantiles and measures of risk."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from effects.compute import Place
from effects.graph import Graph, Value, ops
from effects.numerics.functions import exp, log, normal_cdf, normal_quantile
from effects.numerics.slopes import normal_density
from effects.program import Steps, fail, program, require
from spectralmc.pricing.inputs.cells import Cells, Columns, Rule, cells_of_columns, first_broken
from spectralmc.pricing.inputs.contracts import number_columns, number_rules
from spectralmc.pricing.inputs.market import discounted_forward
from spectralmc.pricing.inputs.row_evaluation import Pass, batch_rows, over_rows
from spectralmc.pricing.inputs.unpriced import first_unpriced
from spectralmc.pricing.network.pricer import Pricer, as_inputs, warn_if_unfinished
from spectralmc.pricing.settings.run import Settings, model_of
from spectralmc.pricing.valuation.law import Law, Row, network_for
from spectralmc.tables.table import Column
from spectralmc.training.calling import ModelError

HALVINGS = 64
QUESTIONS = ("level", "probability")
LEAST_PROBABILITY = 1e-9


@program
def distribution(pricer: Pricer, points: Columns) -> Steps[dict[str, Column], ModelError]:
    """The `mean`, `deviation`, `skewness` and `kurtosis` of log(S / spot) at expiry.

    A column `level` adds the `density` and `cdf` of S there. A column `probability` adds that
    `quantile` of S, and the `value_at_risk` and `expected_shortfall` of a unit of the underlying
    bought at the spot. They are never an option's.
    """
    required = point_columns(pricer.settings)
    cells = yield from require(cells_of_columns(points, required, QUESTIONS, "points"))
    found = yield from distribution_of(pricer, cells)
    yield from warn_if_unfinished(pricer)
    return found


def point_columns(settings: Settings) -> Sequence[str]:
    return [name for name in number_columns(settings) if name != "strike"]


@program
def distribution_of(pricer: Pricer, cells: Cells) -> Steps[dict[str, Column], ModelError]:
    rows, columns = batch_rows(cells.count), cells.numbers
    model = model_of(pricer.settings)
    error = first_broken(cells, _rules(pricer.settings, columns))
    if (error := error or first_unpriced(model, cells, columns)) is not None:
        yield from fail(error)
    network = network_for(pricer.settings, list(columns), rows)
    row, law = network.row, network.law
    forward = discounted_forward(model, row) * exp(row["rate"] * row["expiry"])
    groups = [_moments(law, log(forward / row["spot"]))]
    if "level" in row:
        groups.append(_at_level(law, forward, row["level"]))
    if "probability" in row:
        groups.append(_lower_tail(law, forward, row))
    weights = yield from Place(as_inputs(pricer.weights))
    whole = Pass(network.law_graph(), [Graph.of(group) for group in groups])
    (found,) = yield from over_rows([whole], columns, rows, [weights])
    return {name: found[name] for group in groups for name in group}


def _rules(settings: Settings, columns: Mapping[str, Column]) -> Iterator[Rule]:
    yield from number_rules(model_of(settings), columns, settings.box)
    if "level" in columns:
        yield "level", columns["level"] > 0, "is not positive"
    if "probability" in columns:
        chance, least = columns["probability"], LEAST_PROBABILITY
        reason = f"must be from {least:g} to 1 - {least:g}: write 1% as 0.01"
        yield "probability", (chance >= least) & (chance <= 1 - least), reason


def _moments(law: Law, drift: Value) -> dict[str, Value]:
    mean = law.expected(law.means)
    offset, own = law.means - mean, law.deviations * law.deviations
    square = offset * offset
    variance = law.expected(square + own)
    third = law.expected(offset * (square + 3 * own))
    fourth = law.expected(square * (square + 6 * own) + 3 * own * own)
    return {
        "mean": mean + drift,
        "deviation": ops.sqrt(variance),
        "skewness": third / (variance * ops.sqrt(variance)),
        "kurtosis": fourth / (variance * variance),
    }


def _at_level(law: Law, forward: Value, level: Value) -> dict[str, Value]:
    score = (log(level / forward) - law.means) / law.deviations
    return {
        "density": law.expected(normal_density(score) / law.deviations) / level,
        "cdf": law.expected(normal_cdf(score)),
    }


def _lower_tail(law: Law, forward: Value, row: Row) -> dict[str, Value]:
    spot, probability = row["spot"], row["probability"]
    edge = _quantile(law, probability)
    growth = exp(ops.fma(0.5 * law.deviations, law.deviations, law.means))
    below = law.expected(growth * normal_cdf((edge - law.means) / law.deviations - law.deviations))
    quantile = forward * exp(edge)
    return {
        "quantile": quantile,
        "value_at_risk": spot - quantile,
        "expected_shortfall": spot - forward * below / probability,
    }


def _quantile(law: Law, probability: Value) -> Value:
    """By bisection, between the least and the greatest of the components' own quantiles."""
    own = ops.fma(law.deviations, normal_quantile(probability), law.means)
    components, *shape = law.weights.shape
    place = ops.coordinate(tuple(shape), 0), ops.coordinate(tuple(shape), 1)

    def halve(_: Value, low: Value, high: Value) -> Sequence[Value]:
        middle = 0.5 * (low + high)

        def add(component: Value, total: Value) -> Sequence[Value]:
            weight, mean, deviation = (ops.gather(x, component, *place) for x in law.parts())
            return [ops.fma(weight, normal_cdf((middle - mean) / deviation), total)]

        (reached,) = ops.loop(components, [ops.full(low.shape, 0, low.dtype)], add)
        short = reached < probability
        return ops.select(short, middle, low), ops.select(short, high, middle)

    return ops.loop(HALVINGS, [ops.reduce_min(own, 0), ops.reduce_max(own, 0)], halve)[1]
