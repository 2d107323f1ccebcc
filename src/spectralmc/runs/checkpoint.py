"""Formats 1 and 1.1: the files of one checkpoint, which needs no other file to be resumed."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, final

import cattrs
from attrs import asdict, evolve, frozen
from returns.result import Failure, Success

from effects import FIRST_CONTRACT
from effects.arrays import Arrays
from effects.contracts.choice import CONTRACTS
from effects.errors import InvalidInput
from effects.graph import DType, TensorType
from effects.program import Outcome
from spectralmc.runs.encoding import (
    Damaged,
    Unreadable,
    checksum,
    digest_of_json,
    parsed,
    sealed,
    tensor_bytes,
    tensors_in,
    unsealed,
)
from spectralmc.runs.metrics import restored_metrics, stored_metrics
from spectralmc.runs.recipe import Recipe, restored_recipes, stored_recipes
from spectralmc.runs.snapshot import VALIDATIONS, WEIGHTS, Link, Snapshot, chain_digests, named
from spectralmc.runs.validation_rules import BEST, CHOICES, MARKS, SETTING, SUMS, Rules, rules_in

FORMAT_VERSION = 1
WITH_METRICS = 1.1
"""The version of a checkpoint that has metrics or validation, which a reader of 1 must refuse."""

RECORD = "checkpoint.json"
WEIGHTS_FILE = "weights.safetensors"
STATE = "state.safetensors"
HISTORY = "history.safetensors"
GRAPHS = "graphs.json"
CONSTANTS = "constants.safetensors"
FILES = (RECORD, WEIGHTS_FILE, STATE, HISTORY, GRAPHS, CONSTANTS)
BEST_FILE = "best.safetensors"
"""Only in a validated run."""

_METRICS = "metric/"


@final
@frozen(kw_only=True)
class Identity:
    """What a run is, from its first step to its last."""

    workload: str
    configuration: dict[str, Any]
    """As JSON values."""
    reads_data: bool
    state_dict: dict[str, tuple[str, bool]]
    """For each key of the module's: the tensor's name in the state, and whether it is complex."""
    contract: str = FIRST_CONTRACT
    """The name of its numerics."""

    def heading(self) -> dict[str, object]:
        return {"format_version": FORMAT_VERSION, "contract": self.contract}

    def stored(self) -> dict[str, Any]:
        """All but what the heading holds."""
        return {key: value for key, value in asdict(self).items() if key != "contract"}


@final
@frozen(kw_only=True)
class Record:
    identity: Identity
    chain: tuple[Link, ...]
    """Step 0, each step at the interval, and last this checkpoint."""
    sessions: tuple[dict[str, str], ...]
    """The versions and devices that took the steps. No digest covers them."""

    @property
    def step(self) -> int:
        return self.chain[-1].step

    def receipt(self) -> dict[str, Any]:
        first, last = self.chain[0], self.chain[-1]
        origin = digest_of_json([self.identity.contract, self.identity.stored()])
        digests = list(chain_digests(origin, self.chain))
        return {
            **self.identity.heading(),
            "workload": self.identity.workload,
            "step": last.step,
            "digest": digests[-1],
            "digests": {
                "configuration": digest_of_json(self.identity.configuration),
                "graph": last.graph,
                "initial_weights": first.weights,
                "data": last.data,
                "weights": last.weights,
            },
            "chain": [
                {"step": link.step, "weights": link.weights, "digest": own}
                for link, own in zip(self.chain, digests, strict=True)
            ],
            "sessions": list(self.sessions),
        }


@final
@frozen(eq=False)
class Checkpoint:
    record: Record
    snapshot: Snapshot

    @property
    def weights(self) -> Arrays:
        """Under the module's own names."""
        return self._state_dict("")

    def _state_dict(self, prefix: str) -> Arrays:
        names = self.record.identity.state_dict
        return {key: self.snapshot.state[prefix + name] for key, (name, _) in names.items()}


def _weight_files(identity: Identity) -> dict[str, str]:
    """Those that hold a `state_dict`, each with the prefix of its tensors in the state."""
    return {WEIGHTS_FILE: ""} | ({BEST_FILE: BEST} if SETTING in identity.configuration else {})


def checkpoint_files(checkpoint: Checkpoint) -> dict[str, bytes]:
    identity, snapshot = checkpoint.record.identity, checkpoint.snapshot
    names, prefixes = identity.state_dict, _weight_files(identity)
    saved = {prefix + name for prefix in prefixes.values() for name, _ in names.values()}
    complex_keys = {key for key in names if names[key][1]}
    files = {
        **{
            file: tensor_bytes(checkpoint._state_dict(prefix), complex_keys)
            for file, prefix in prefixes.items()
        },
        STATE: tensor_bytes({n: array for n, array in snapshot.state.items() if n not in saved}),
        HISTORY: tensor_bytes({**snapshot.history, **stored_metrics(_METRICS, snapshot.metrics)}),
        **_graph_files(snapshot.recipes),
    }
    checksums = {name: checksum(data) for name, data in files.items()}
    document = {**identity.heading(), **asdict(checkpoint.record), "files": checksums}
    document["identity"] = identity.stored()
    if any(recipe.metrics or recipe.validates for recipe in snapshot.recipes):
        document["format_version"] = WITH_METRICS
    return {RECORD: sealed(document), **files}


@functools.lru_cache(maxsize=1)
def _graph_files(recipes: tuple[Recipe, ...]) -> dict[str, bytes]:
    documents, arrays = stored_recipes(recipes)
    text = json.dumps(documents, separators=(",", ":"))
    return {GRAPHS: text.encode(), CONSTANTS: tensor_bytes(arrays)}


class _Refused(Exception):
    def __init__(self, error: Damaged | InvalidInput) -> None:
        self.error = error


@contextmanager
def _blaming(path: PurePath) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise _Refused(Damaged(str(path), str(error))) from error


def checkpoint_from(
    folder: PurePath, files: Mapping[str, bytes]
) -> Outcome[Checkpoint, Damaged | InvalidInput]:
    """`InvalidInput` means sound files that this release cannot use."""
    try:
        return Success(_checkpoint(folder, files))
    except _Refused as refused:
        return Failure(refused.error)


def _checkpoint(folder: PurePath, files: Mapping[str, bytes]) -> Checkpoint:
    with _blaming(folder / RECORD):
        document = unsealed(files.get(RECORD, b""))
        readable = {"format_version": (FORMAT_VERSION, WITH_METRICS), "contract": tuple(CONTRACTS)}
        for key, known in readable.items():
            if document.get(key) not in known:
                wanted = " and ".join(map(repr, known))
                reason = f"{key} is {document.get(key)!r}, and this release reads {wanted}"
                raise _Refused(InvalidInput(str(folder / RECORD), reason))
        record, checksums = _record(document)
        rules = rules_in(record.identity.configuration)
    arrays, prefixes = {}, _weight_files(record.identity)
    for name in dict.fromkeys([*FILES[1:], *prefixes]):
        with _blaming(folder / name):
            if name not in files:
                raise Unreadable("it is missing")
            if checksum(files[name]) != checksums.get(name):
                raise Unreadable(f"its checksum is not the one in {RECORD}")
            arrays[name] = {} if name == GRAPHS else tensors_in(files[name])
    with _blaming(folder / GRAPHS):
        recipes = restored_recipes(parsed(files[GRAPHS]), arrays[CONSTANTS])
        if any(recipe.graph.contract != record.identity.contract for recipe in recipes):
            raise Unreadable(f"its graphs are not of the contract that {RECORD} names")
    state = dict(arrays[STATE])
    for name, prefix in prefixes.items():
        with _blaming(folder / name):
            state |= {prefix + n: a for n, a in _weights(record.identity, arrays[name]).items()}
    if rules is not None:
        with _blaming(folder / STATE):
            _check_validation(rules, state, recipes)
    with _blaming(folder / HISTORY):
        snapshot = _snapshot(record, state, recipes, arrays[HISTORY])
    found, promised = asdict(Link.of(snapshot)), asdict(record.chain[-1])
    sources = {"weights": WEIGHTS_FILE, "state": STATE, "history": HISTORY, "graph": GRAPHS}
    for key, name in {**sources, "tensors": RECORD}.items():
        if found[key] != promised[key]:
            raise _Refused(
                Damaged(str(folder / name), f"the chain has another digest of the {key}")
            )
    return Checkpoint(record, snapshot)


def _record(document: Mapping[str, Any]) -> tuple[Record, dict[str, str]]:
    converter = cattrs.Converter(detailed_validation=False)
    try:
        record = converter.structure(document, Record)
        checksums = converter.structure(document["files"], dict[str, str])
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
        raise Unreadable(f"it is not the record of a checkpoint ({error!r})") from error
    steps = [link.step for link in record.chain]
    if steps[:1] != [0] or steps != sorted(set(steps)):
        raise Unreadable("its chain does not rise from step 0")
    return evolve(
        record, identity=evolve(record.identity, contract=document["contract"])
    ), checksums


def _weights(identity: Identity, saved: Arrays) -> Arrays:
    if saved.keys() != identity.state_dict.keys():
        raise Unreadable(f"its tensors are not those that {RECORD} names")
    weights = {name: saved[key] for key, (name, _) in identity.state_dict.items()}
    for key, (name, _) in identity.state_dict.items():
        own, tied = saved[key], weights[name]
        if own is not tied and (own.type, own.data.tobytes()) != (tied.type, tied.data.tobytes()):
            raise Unreadable(f"{key} differs from the tensor that it is tied to")
    return weights


def _check_validation(rules: Rules, state: Arrays, recipes: tuple[Recipe, ...]) -> None:
    types = {name: array.type for name, array in state.items()}
    count = state[MARKS].data.size if MARKS in state else 0
    needed = {BEST + name: types[name] for name in named(state, WEIGHTS)}
    needed |= {MARKS: TensorType(DType.U64, (count,)), CHOICES: TensorType(DType.U32, (count,))}
    sums = TensorType(DType.F64, (2, len(rules.names)))
    outputs = [recipe.graph.output_types for recipe in recipes if recipe.validates]
    if (
        not count
        or any(types.get(name) != each for name, each in needed.items())
        or state[CHOICES].data.max() >= len(outputs)
        or any(each != {SUMS: sums, "fault": TensorType(DType.I32, ())} for each in outputs)
    ):
        raise Unreadable(f"it does not fit the validation in {RECORD} and {GRAPHS}")


def _snapshot(
    record: Record, state: Arrays, recipes: tuple[Recipe, ...], history: Arrays
) -> Snapshot:
    loaded = (record.step * record.identity.reads_data,)
    columns = {n: a for n, a in history.items() if not n.startswith((_METRICS, VALIDATIONS))}
    if {name: array.type for name, array in columns.items()} != {
        "losses": TensorType(DType.F64, (record.step,)),
        "batches": TensorType(DType.U64, loaded),
        "choices": TensorType(DType.U32, loaded),
    } or history["choices"].data.max(initial=0) >= len(recipes):
        raise Unreadable(f"it is not the history of {record.step} steps")
    return Snapshot(
        state=state,
        recipes=recipes,
        losses=columns["losses"].data,
        batches=columns["batches"].data,
        choices=columns["choices"].data,
        data_digest=record.chain[-1].data,
        metrics=restored_metrics(_METRICS, history, record.step),
        validations=restored_metrics(VALIDATIONS, history, record.step),
    )
