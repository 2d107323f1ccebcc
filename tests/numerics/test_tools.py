"""The generated modules are what their scripts give, and the exhaustive check can fail."""

import check_functions
import make_coefficients
import make_sobol_directions
import numpy as np
import pytest

from effects.graph import DType
from effects.numerics import functions

SAMPLE = ["--device", "reference", "--stride", "1000003", "exp"]


@pytest.mark.parametrize(
    "script", [make_sobol_directions, pytest.param(make_coefficients, marks=pytest.mark.slow)]
)
def test_generated_module_is_current(script):
    assert script.TARGET.read_text() == script.module_text()


def test_check_passes_a_good_function(capsys):
    assert check_functions.main(SAMPLE) == 0
    assert "within" in capsys.readouterr().out


@pytest.mark.parametrize("faulty", [{DType.F32}, {DType.F32, DType.F64}])
def test_check_finds_a_fault_in_one_width_or_in_both(monkeypatch, capsys, faulty):
    exp = functions.exp
    monkeypatch.setattr(functions, "exp", lambda x: exp(x) * (1 + 3e-7 * (x.dtype in faulty)))
    assert check_functions.main(SAMPLE) == 1
    assert "EXCEEDS" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("name", check_functions.ORACLES)
def test_a_sample_of_all_inputs(run, name):
    error, where = run(check_functions.worst_case(name, 1021))
    assert error <= check_functions.bound(name, np.float32), where
