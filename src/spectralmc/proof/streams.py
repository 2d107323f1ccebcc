"""The streams cases."""

from spectralmc.proof.case import Case

CASES: dict[str, Case] = {}
