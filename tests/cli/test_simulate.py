import csv
import json

import pytest
from pricing.test_sde import CEV, TINY
from typer.testing import CliRunner

import spectralmc as smc
from spectralmc import pricing
from spectralmc.cli import app
from spectralmc.pricing.simulation import DEFAULT_PATHS, simulate

MIXED = """Model;Type;Spot;Strike;Expiry;Rate;Dividend;Sigma;Jump Rate;jump_mean;jump_sd;Payoff;Note
Merton;C;100;100;0,25;5%;0;0,15;0,1;-0,9;0,45;;=1+1
gbm;P;100;90;1;5%;0;0,2;;;;Digital;second
"""


@pytest.fixture
def simulating(tmp_path, device):
    def invoke(model, text, *options, on=device):
        (tmp_path / "in.csv").write_text(text)
        arguments = (model, tmp_path / "in.csv", "--out", tmp_path / "out.csv", "--device", on)
        words = list(map(str, ("simulate", *arguments, *options)))
        return CliRunner().invoke(app, words, catch_exceptions=False)

    return invoke


def test_a_mixed_file_keeps_its_cells_and_gains_two_columns(simulating, run, tmp_path):
    report = json.loads(simulating("mixed", MIXED, "--json", "--seed", 5).stdout)
    assert (report["rows"], report["paths"]) == (2, DEFAULT_PATHS)
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines(), delimiter=";")
    assert header == [*MIXED.splitlines()[0].split(";"), "price", "std_error"]
    assert [row[-3] for row in rows] == ["'=1+1", "second"]
    merton, digital = ([float(cell.replace(",", ".")) for cell in row[-2:]] for row in rows)
    assert abs(merton[0] - 4.391243) < 4 * merton[1] < 0.01
    alone = {"type": "put", "spot": 100, "strike": 90, "expiry": 1, "rate": 0.05, "dividend": 0}
    found = run(simulate("gbm", {**alone, "sigma": 0.2, "payoff": "digital"}, seed=5))
    assert digital == [found.price[0], found.std_error[0]]


def test_a_run_folder_names_a_users_own_model(simulating, tmp_path):
    smc.run(pricing.train(TINY, checkpoints=smc.Checkpoints(tmp_path / "run")), smc.Reference())
    row = {"spot": 1, "strike": 1, "expiry": 3, "rate": 0, "dividend": 0, "sigma": 0.2, "beta": 0}
    text = f"type,{','.join(row)}\ncall,{','.join(map(str, row.values()))}\n"
    options = ("--paths", 1, "--time-steps", 2, "--json")
    report = json.loads(simulating(tmp_path / "run", text, *options, on="reference").stdout)
    direct = simulate(CEV, {**row, "type": "call"}, paths=1, time_steps=2)
    assert report["digest"] == smc.unwrap(smc.run(direct, smc.Reference())).digest


@pytest.mark.parametrize(
    ("model", "old", "new", "message"),
    [
        ("merton", "", "", "line 3, column model: 'gbm' is not merton: to simulate each row by"),
        ("mixed", "0,1;-0,9", ";-0,9", "line 2, column jump_rate: an empty cell is not a"),
        ("mixed", "1;5%", "1;high", "line 3, column rate: 'high' is not a"),
        ("mixed", "Note", "Price", "it has a column named price already"),
        ("mixed", "Model", "Kind", "the header has no column model"),
    ],
)
def test_a_refusal_names_the_cause_and_writes_nothing(
    simulating, tmp_path, model, old, new, message
):
    result = simulating(model, MIXED.replace(old, new))
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "out.csv").exists()


def test_only_a_long_simulation_shows_its_progress(simulating, monkeypatch):
    monkeypatch.setattr("spectralmc.cli.computing.QUIET_SECONDS", 1e6)
    assert simulating("mixed", MIXED).stderr == ""
    monkeypatch.setattr("spectralmc.cli.computing.QUIET_SECONDS", 0)
    monkeypatch.setattr("spectralmc.cli.status_line._SECONDS_BETWEEN_LINES", 0)
    lines = simulating("mixed", MIXED, "--paths", 1 << 21).stderr.splitlines()
    for model in ("gbm", "merton"):
        shares = [int(line.split()[-1][:-1]) for line in lines if f"simulating {model}" in line]
        assert shares == sorted(shares) and shares[0] < shares[-1] == 100


def test_a_table_may_gain_its_columns_in_place(simulating, tmp_path):
    assert simulating("mixed", MIXED, "--out", tmp_path / "in.csv").exit_code == 0
    assert (tmp_path / "in.csv").read_text().startswith(MIXED.splitlines()[0] + ";price;")
