"""The models that a run file can name."""

from collections.abc import Mapping

from spectralmc.pricing.models.gbm import Gbm
from spectralmc.pricing.models.heston import Heston
from spectralmc.pricing.models.interface import Model

MODELS: Mapping[str, Model] = {"gbm": Gbm(), "heston": Heston()}
