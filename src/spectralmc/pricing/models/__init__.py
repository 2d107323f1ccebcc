"""The models that a run file, a contracts file or the command line can name."""

from collections.abc import Mapping

from spectralmc.pricing.models.gbm import Gbm
from spectralmc.pricing.models.heston import Heston
from spectralmc.pricing.models.interface import Process
from spectralmc.pricing.models.jumps import WithJumps
from spectralmc.pricing.models.rough_bergomi import RoughBergomi
from spectralmc.pricing.models.sde import Sde

_ALL: tuple[Process, ...] = (
    Gbm(),
    Heston(),
    WithJumps("merton", Gbm()),
    WithJumps("bates", Heston()),
    RoughBergomi(),
)
MODELS: Mapping[str, Process] = {model.name: model for model in _ALL}


def named(model: str | Sde) -> Process:
    return MODELS[model] if isinstance(model, str) else model
