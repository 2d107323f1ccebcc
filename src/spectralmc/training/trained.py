"""The result of `fit`, which is also all that is needed to go on from it."""

from __future__ import annotations

from typing import Any, final

from attrs import evolve, field, frozen

from effects.arrays import Arrays, digest
from effects.capture import Interface
from spectralmc.runs.metrics import metrics_at, rows
from spectralmc.runs.snapshot import WEIGHTS, Snapshot, named
from spectralmc.runs.validation_rules import FOR_VALIDATION, Rules, Standing, best_weights


@final
@frozen(eq=False, kw_only=True)
class Best:
    """The weights that did best in validation: those of the same run stopped after `steps`."""

    state_dict: dict[str, Any] = field(repr=False)
    digest: str
    steps: int
    metrics: dict[str, float]
    """Of that validation."""


@final
@frozen(eq=False, kw_only=True)
class Trained:
    state_dict: dict[str, Any] = field(repr=False)
    """On the host, ready for the model's `load_state_dict`."""
    losses: tuple[float, ...] = field(repr=False)
    """One for each step from the very first, before its update."""
    digest: str
    """Of the parameters and buffers."""
    data_digest: str
    """Of the batches of those steps, in order."""
    state: Arrays = field(repr=False)
    """The parameters and buffers, the optimiser's tensors, `seed` and `step`."""
    contract: str = field(repr=False)
    """The name of the numerics that it was trained under."""
    best: Best | None = field(repr=False)
    """None until a validation has given a number."""
    stopped_early: bool = field(repr=False)
    _reached: Snapshot = field(repr=False)
    _rules: Rules | None = field(repr=False)

    @property
    def steps(self) -> int:
        return len(self.losses)

    @property
    def metrics(self) -> tuple[dict[str, Any], ...]:
        """For each step, what `on_metrics` is given."""
        return tuple(rows(0, self.losses, self._reached.reported))

    @property
    def validations(self) -> tuple[dict[str, Any], ...]:
        """For each validation, its metrics and the `step` that it followed."""
        results = self._reached.validations
        steps = next(iter(results.values()), ())
        return tuple({"step": step, **metrics_at(step, results)} for step in steps)


def trained_from(snapshot: Snapshot, interface: Interface, rules: Rules | None) -> Trained:
    weights, best = named(snapshot.state, WEIGHTS), None
    standing = Standing(rules, snapshot.validations) if rules else None
    if standing and standing.best is not None:
        kept = best_weights(snapshot.state)
        best = Best(
            state_dict=interface.state_dict(kept),
            digest=digest(kept),
            steps=standing.best + 1,
            metrics=metrics_at(standing.best, snapshot.validations),
        )
    return Trained(
        state_dict=interface.state_dict(weights),
        losses=tuple(snapshot.losses.tolist()),
        digest=digest(weights),
        data_digest=snapshot.data_digest,
        state={n: array for n, array in snapshot.state.items() if not n.startswith(FOR_VALIDATION)},
        contract=snapshot.recipes[0].graph.contract,
        best=best,
        stopped_early=standing is not None and standing.stopped,
        reached=evolve(snapshot, recipes=()),
        rules=rules,
    )
