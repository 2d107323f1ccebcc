"""The cases, from primitives to whole runs, so that the first to differ is nearest the cause.

To add one, list it here and run `tools/make_digests.py NAME`.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from effects.contracts.ieee_1 import IEEE_1
from effects.contracts.matrix_1 import MATRIX_1
from spectralmc.checks.proof import (
    books,
    convolutions,
    division,
    exact_attention,
    exact_models,
    exact_products,
    large_tiles,
    llm,
    long_sequences,
    movement,
    numerics,
    orders,
    pointwise,
    pricers,
    runs,
    shared_launches,
    simulation,
    streams,
)
from spectralmc.checks.proof.case import Case, graph_case
from spectralmc.checks.proof.inputs import FLOATS

_IEEE_1: Mapping[str, Case] = {
    "float-arithmetic": graph_case(pointwise.float_arithmetic),
    "integer-arithmetic": graph_case(pointwise.integer_arithmetic),
    "narrow-division": graph_case(division.narrow_division),
    "scalar-arithmetic": pointwise.scalar_arithmetic(),
    "conversions": graph_case(pointwise.conversions),
    "copies": graph_case(movement.copies),
    "scatters": graph_case(movement.scatters),
    "loops": graph_case(movement.loops),
    "sorts": graph_case(movement.sorts),
    "folds": graph_case(orders.folds),
    "rows": graph_case(orders.rows),
    "scans": graph_case(orders.scans),
    **{f"products-{t}": graph_case(partial(orders.tiled_products, t)) for t in FLOATS},
    "products-unusual": graph_case(orders.unusual_products),
    "products-sparing": graph_case(orders.sparing_products),
    "products-large": graph_case(large_tiles.products),
    "long-sequences": graph_case(long_sequences.long_sequences),
    "state-in-place": movement.state_in_place(),
    **{f"functions-{t}": graph_case(partial(numerics.every_function, t)) for t in FLOATS},
    "generators": graph_case(numerics.generators),
    "distributions": graph_case(numerics.distributions),
    "mlp": runs.mlp(),
    "mlp-sharded": runs.mlp(shards=4),
    "heston": runs.heston(),
    "simulation": simulation.simulation(),
    "pricer-figures": pricers.pricer_figures(),
    "book": books.book(),
    "gpt-oss": llm.gpt_oss(),
    "streams": streams.aligned_episodes(),
    "streams-typed": streams.typed_streams(),
    "streams-windows": streams.cut_windows(),
}

_MATRIX_1: Mapping[str, Case] = {
    "products-exact": graph_case(exact_products.tiled_products),
    "products-exact-unusual": graph_case(exact_products.unusual_products),
    "attention-exact": graph_case(exact_attention.sweeps),
    "attention-few-queries": graph_case(exact_attention.few_queries),
    "roundings": graph_case(exact_products.roundings),
    "gpt-oss-rounded": llm.gpt_oss(wide=True),
    "experts": graph_case(large_tiles.experts),
    "convolutions": graph_case(convolutions.convolutions),
    "products-rounded": graph_case(exact_models.rounded_product),
    "training-exact": exact_models.training(),
    "shared-launches": graph_case(shared_launches.passes),
}

SUITES: Mapping[str, Mapping[str, Case]] = {IEEE_1.name: _IEEE_1, MATRIX_1.name: _MATRIX_1}
"""By contract. `prove` prints one digest for a suite, which a further case would move."""

LATER_CASES = frozenset(
    {
        "attention-few-queries",
        "book",
        "experts",
        "long-sequences",
        "narrow-division",
        "products-large",
        "streams-typed",
        "streams-windows",
    }
)
"""These joined a suite after its release. They are checked like the rest, but left out of that."""

CASES: Mapping[str, Case] = {**_IEEE_1, **_MATRIX_1}
