"""Simulating a contracts file."""

from __future__ import annotations

from pathlib import PurePath

from effects.errors import StorageFailed
from effects.program import Steps, program, require
from effects.storage import CheckWritable, write_pieces
from spectralmc.pricing.inputs.cells import cells_of_table
from spectralmc.pricing.models.sde import Sde
from spectralmc.pricing.simulation.launches import LaunchError
from spectralmc.pricing.simulation.mixed import columns_for, offered_by, simulate_cells
from spectralmc.pricing.simulation.single_model import Estimates
from spectralmc.tables import read_table, require_free


@program
def simulate_file(
    model: str | Sde, path: PurePath, out: PurePath, paths: int, seed: int, time_steps: int | None
) -> Steps[Estimates, LaunchError | StorageFailed]:
    """Write the same rows and columns to `out`, with `price` and `std_error`."""
    offered = yield from require(offered_by(model))
    yield from CheckWritable(out, folder=False)
    required, optional = columns_for(offered)
    table = yield from read_table(path, required, optional)
    yield from require_free(table, ("price", "std_error"))
    cells = yield from require(cells_of_table(table, (*required, *optional)))
    found = yield from simulate_cells(offered, cells, paths, seed, time_steps)
    table = table.with_column("price", found.price, cells.decimal_mark)
    table = table.with_column("std_error", found.std_error, cells.decimal_mark)
    yield from write_pieces(out, table.pieces)
    return found
