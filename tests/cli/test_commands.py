import csv
import json
import os
import signal
import subprocess
import sys

import pytest
from pricing_support import PUBLISHED, SMALL, SMALL_RUN
from runs.runs_support import kept, receipt
from typer.testing import CliRunner

from spectralmc import Checkpoints, pricing
from spectralmc.cli import app


def spectralmc(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def as_json(*arguments):
    result = spectralmc(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def started(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job ignores SIGINT, and would hand that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.fixture
def run_file(tmp_path):
    (tmp_path / "run.toml").write_text(SMALL_RUN)
    return tmp_path / "run.toml"


@pytest.fixture(scope="module")
def run_folder(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    run(pricing.train(SMALL, stop_after=20, checkpoints=Checkpoints(folder)))
    return folder


def assert_refused(result, message, folder):
    assert result.exit_code == 2
    assert message in result.stderr
    assert {path.name for path in folder.iterdir()} <= {"run.toml", "contracts.csv"}


def test_an_unfinished_pricer_says_so_and_the_risk_is_the_underlyings(device, run_folder, tmp_path):
    arguments = (run_folder, PUBLISHED, "--out", tmp_path / "out.csv", "--device", device)
    report = as_json("price", *arguments)
    assert (report["step"], report["steps"], report["unfinished"]) == (20, 1500, True)
    text = spectralmc("distribution", *arguments, "--probability", 0.01).stdout
    assert "Unfinished pricer: trained for 20 of 1,500 steps" in text
    assert "for one unit of the underlying, not an option" in text


def test_train_makes_the_folder_that_python_does(device, run_file, run_folder, tmp_path):
    out = tmp_path / "deep" / "run"
    arguments = ("--out", out, "--device", device, "--stop-after", 20, "--json")
    result = spectralmc("train", run_file, *arguments)
    report = json.loads(result.stdout)
    assert (report["step"], report["digest"]) == (20, receipt(out)["digests"]["weights"])
    assert "20/20" in result.stderr
    assert receipt(out) == receipt(run_folder)


def test_options_replace_the_run_files_keys(device, run_file, run_folder, tmp_path):
    run_file.write_text('device = "rocm:99"\n' + SMALL_RUN.replace("seed = 3", "seed = 8"))
    arguments = ("--out", tmp_path / "run", "--device", device, "--seed", 3, "--stop-after", 20)
    wanted = receipt(run_folder)["digests"]["weights"]
    assert as_json("train", run_file, *arguments)["digest"] == wanted


def test_a_dry_run_needs_no_gpu_and_writes_nothing(run_file, tmp_path):
    report = as_json(
        "train", run_file, "--out", tmp_path / "run", "--device", "cuda:9", "--dry-run"
    )
    effects = {entry["effect"]: entry for entry in report["effects"]}
    assert (effects["TrainStep"]["count"], effects["TrainStep"]["placement"]) == (1500, "cuda:9")
    assert report["transferred_bytes"] > effects["Place"]["bytes"] > 0
    assert effects["WriteFolder"]["bytes"] > 0
    assert list(tmp_path.iterdir()) == [run_file]


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ("", "", "no device is named"),
        ("", "--device gpu", "'gpu' is not cpu, cuda[:N]"),
        ("", "--device cuda:99", "cuda:99 is not available"),
        ('device = "rocm:99"', "", "rocm:99 is not available"),
        ("", "--device reference --instruction-set avx2", "this is for the cpu"),
        ("", "--device cpu --seed -1", "seed is -1"),
        ("", "--device cpu --threads 0", "--threads"),
        ("", "--device cpu --require-gpu", "requires a GPU"),
        ("require_gpu = true", "--device cpu", "requires a GPU"),
        ("host_cap_bytes = 100", "--device cuda --dry-run", "cannot move"),
        ("", "--device cpu,cpu", "2 devices are named, for 1 workers"),
        ("colour = 1", "--device cpu", "colour is unknown"),
    ],
)
def test_train_refuses(run_file, tmp_path, keys, options, message):
    run_file.write_text(keys + SMALL_RUN)
    result = spectralmc("train", run_file, "--out", tmp_path / "run", *options.split())
    assert_refused(result, message, tmp_path)


def test_train_leaves_an_existing_folder_alone(device, run_file, tmp_path):
    result = spectralmc("train", run_file, "--out", tmp_path, "--device", device, "--json")
    assert_refused(result, "exists already", tmp_path)
    assert json.loads(result.stdout)["kind"] == "StorageFailed"
    assert "training" not in result.stderr


def test_price_keeps_every_row_and_column(device, run_folder, tmp_path):
    out = tmp_path / "prices.csv"
    report = as_json("price", run_folder, PUBLISHED, "--out", out, "--device", device)
    given, written = (list(csv.reader(p.read_text().splitlines())) for p in (PUBLISHED, out))
    assert [row[:-1] for row in written] == given
    assert (written[0][-1], report["rows"]) == ("price", 11)
    assert all(abs(float(row[-1]) - float(row[-3])) < 2 for row in written[1:])

    german = tmp_path / "contracts.csv"
    text = "\r\n".join(";".join(row).replace(".", ",").upper() for row in given)
    german.write_text(text, "utf-16")
    again = as_json("price", run_folder, german, "--out", out, "--device", device)
    assert again["digest"] == report["digest"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",120,1,", ",120,5,", "line 11, column expiry: 5.0 is outside the trained box"),
        ("heston,put", "merton,put", "line 3, column model: 'merton' is not the model"),
        (",kappa", ",k", "the header has no column kappa"),
        (",published", ",Price", "a column named price already"),
    ],
)
def test_price_refuses(device, run_folder, tmp_path, old, new, message):
    contracts = tmp_path / "contracts.csv"
    contracts.write_text(PUBLISHED.read_text().replace(old, new))
    result = spectralmc("price", run_folder, contracts, "--out", tmp_path / "p", "--device", device)
    assert_refused(result, message, tmp_path)


def test_price_does_not_import_torch(run_folder, tmp_path):
    arguments = ("price", run_folder, PUBLISHED, "--out", tmp_path / "p", "--device", "cpu")
    text, imports = started("-X", "importtime", "-m", "spectralmc", *arguments).communicate()
    assert text.startswith("Priced 11 contracts")
    assert "torch" not in {line.split()[-1] for line in imports.splitlines()}


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_price_adds_figures_and_marks_what_it_simulates(device, run_folder, tmp_path):
    contracts, out = tmp_path / "contracts.csv", tmp_path / "prices.csv"
    contracts.write_text(PUBLISHED.read_text().replace(",120,1,", ",120,0.01,"))
    options = ("--add", "Vega, d_xi", "--add", "rho", "--simulate-outside", "--paths", 1)
    report = as_json("price", run_folder, contracts, "--out", out, "--device", device, *options)
    added = ["price", "vega", "d_xi", "greek_rho", "std_error", "simulated"]
    rows = rows_of(out)
    assert (report["columns"], list(rows[0])[-6:], report["simulated"]) == (added, added, 2)
    assert [(row["simulated"], row["vega"] == "") for row in rows[8:10]] == [
        ("false", False),
        ("true", True),
    ]


def test_distribution_adds_the_tail(device, run_folder, tmp_path):
    points, out = tmp_path / "points.csv", tmp_path / "out.csv"
    points.write_text(PUBLISHED.read_text().replace("strike", "level"))
    as_json(
        "distribution", run_folder, points, "--out", out, "--device", device, "--probability", 0.01
    )
    assert all(
        0 < float(r["value_at_risk"]) < float(r["expected_shortfall"]) < 100 for r in rows_of(out)
    )


@pytest.mark.slow
def test_calibrate_finds_what_price_was_given(device, run_folder, tmp_path):
    contracts, quotes, out = (tmp_path / name for name in ("contracts", "quotes", "out"))
    rows = (
        f"P,100,{k},{t},0,0,0.04,2,0.09,0.5,-0.5" for k in range(80, 121, 5) for t in (0.2, 1, 2)
    )
    contracts.write_text(
        "\n".join(["type,spot,strike,expiry,rate,dividend,v0,kappa,theta,xi,rho", *rows])
    )
    as_json("price", run_folder, contracts, "--out", quotes, "--device", device)
    report = as_json("calibrate", run_folder, quotes, "--out", out, "--device", device)
    assert list(report["parameters"].values()) == pytest.approx(
        [0.04, 2, 0.09, 0.5, -0.5], rel=0.01
    )
    assert [abs(float(row["residual"])) < 1e-4 for row in rows_of(out)] == [True] * 27
    assert (
        "Fitted 27 of 27 quotes"
        in spectralmc("calibrate", run_folder, quotes, "--device", device).stdout
    )


@pytest.mark.slow
def test_report_writes_its_page(device, run_folder, tmp_path):
    out = tmp_path / "page.html"
    report = as_json("report", run_folder, "--out", out, "--device", device, "--points", 8)
    assert (report["reference"], report["corners"]["points"]) == ("formula", 8)
    assert f"<td>{report['inside']['rmse_bp']:.3g}</td>" in out.read_text()


def test_price_refuses_what_is_not_a_run_folder(device, tmp_path):
    result = spectralmc("price", tmp_path, PUBLISHED, "--out", tmp_path / "p", "--device", device)
    assert_refused(result, "this is not a run folder", tmp_path)


def test_a_missing_compiler_is_named(run_file, tmp_path):
    arguments = ("train", run_file, "--out", tmp_path / "run", "--device", "cpu")
    process = started("-m", "spectralmc", *arguments, CXX="absent-compiler")
    message = process.communicate()[1]
    assert (process.returncode, message.count("\n")) == (2, 1)
    assert "absent-compiler" in message
    assert list(tmp_path.iterdir()) == [run_file]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_checkpoint(device, run_file, tmp_path, number):
    run_file.write_text(SMALL_RUN.replace("steps = 1500", "steps = 20000"))
    arguments = ("train", run_file, "--out", tmp_path / "run", "--device", device)
    process = started("-m", "spectralmc", *arguments)
    assert process.stderr.readline().startswith("training")
    process.send_signal(number)
    assert f"stopped by {number.name}" in process.communicate()[1]
    assert process.returncode == 128 + number
    assert 2000 <= kept(tmp_path / "run")[-1] < 20000


@pytest.mark.slow
def test_resume_verify_and_diff(device, run_file, run_folder, tmp_path):
    out = tmp_path / "run"
    training = ("train", run_file, "--out", out, "--device", device, "--resume")
    as_json(*training, "--stop-after", 7, "--checkpoint-every", 3, "--keep-last", 1)
    assert kept(out) == [0, 7]
    digest = as_json(*training, "--stop-after", 20)["digest"]
    assert as_json("diff", out, run_folder)["same"]
    verified = as_json("verify", out, "--device", device, "--from", 7)
    assert (verified["digest"], verified["replayed"]) == (digest, [7, 20])

    changed = spectralmc(*training, "--seed", 4)
    assert (changed.exit_code, "seed was 3 and is 4" in changed.stderr) == (2, True)
    other = ("--out", tmp_path / "other", "--device", device, "--seed", 4, "--stop-after", 0)
    as_json("train", run_file, *other)
    parted = spectralmc("diff", out, tmp_path / "other")
    assert (parted.exit_code, "part at step 0" in parted.stdout) == (1, True)

    (out / "receipt.json").write_text("{}")
    damaged = spectralmc("verify", out, "--files-only")
    assert (damaged.exit_code, "receipt.json is damaged" in damaged.stdout) == (1, True)
    assert spectralmc("verify", tmp_path / "absent", "--files-only").exit_code == 2


def test_help_imports_neither_torch_nor_numpy():
    text, imports = started("-X", "importtime", "-m", "spectralmc", "--help").communicate()
    assert all(command in text for command in ("demo", "train", "price"))
    modules = {line.split()[-1] for line in imports.splitlines()}
    assert "typer" in modules
    assert not modules & {"torch", "numpy"}


@pytest.mark.slow
def test_the_demo_runs_anywhere_and_reports_its_errors(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = as_json("demo", "--device", device, "--stop-after", 5)
    errors = [100 * abs(row["price"] - row["published"]) for row in report["prices"]]
    assert report["max_error_bp"] == pytest.approx(max(errors))
    assert (report["step"], len(errors), list(tmp_path.iterdir())) == (5, 11, [])


def test_numerics_names_the_contract_and_an_unknown_one_is_refused(run_file, tmp_path):
    words = "train", run_file, "--device", "reference", "--stop-after", 0, "--out"
    refused = spectralmc(*words, tmp_path / "other", "--numerics", "ieee-2")
    assert_refused(refused, "no contract 'ieee-2', only ieee-1", tmp_path)
    as_json(*words, tmp_path / "run", "--numerics", "ieee-1")
    assert receipt(tmp_path / "run")["contract"] == "ieee-1"
