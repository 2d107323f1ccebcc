import pytest
from pricing_support import SMALL

from spectralmc import pricing


@pytest.fixture(scope="session")
def pricer(run):
    return run(pricing.train(SMALL))
