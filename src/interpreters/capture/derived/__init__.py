"""ATen operations that are written in other torch operations, with no branch on the data.

Their loops keep every shape fixed, so that a script's steps come out as equal graphs. Only CTC
with concatenated targets reads a length.
"""

from effects.capture import Definitions
from interpreters.capture.derived import (
    alignment,
    elimination,
    experts,
    factorisations,
    special,
    statistics,
    variates,
    vectors,
    warping,
)

DERIVED: Definitions = {
    **alignment.DEFINITIONS,
    **elimination.DEFINITIONS,
    **experts.DEFINITIONS,
    **factorisations.DEFINITIONS,
    **special.DEFINITIONS,
    **statistics.DEFINITIONS,
    **variates.DEFINITIONS,
    **vectors.DEFINITIONS,
    **warping.DEFINITIONS,
}
