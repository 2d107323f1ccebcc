"""The `network` section of a run file. It is apart from the network, which imports torch."""

from __future__ import annotations

from typing import final

from attrs import frozen

from spectralmc.pricing.settings.fields import ranged, variant


@final
@frozen(kw_only=True)
class NetworkSettings:
    layers: int = ranged(4, 1, 32)
    width: int = ranged(48, 1, 2048)
    """Complex units in each layer."""
    components: int = ranged(12, 1, 128)
    """Gaussians in the mixture."""
    activation: str = variant("split_silu", ("split_silu", "modrelu", "zrelu"))
    batch_norm: bool = variant(False)
    """Whiten each unit before its activation."""
    residual: bool = variant(False)
    """Each layer after the first adds to its input."""
