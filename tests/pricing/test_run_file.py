import pytest
from attrs import evolve
from pricing_support import EXAMPLES, SMALL, SMALL_RUN

import spectralmc as smc
from spectralmc import pricing
from spectralmc.pricing.settings.run_file import Execution, parse_run_file


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.stem)
def test_the_examples_are_valid(run, path):
    settings = run(pricing.read_settings(path))
    assert path.stem.split("-")[0] in (settings.model.split("_")[0], settings.payoff)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(encoding):
    data = SMALL_RUN.replace("\n", "\r\n").encode(encoding)
    assert parse_run_file(data, "run.toml").unwrap().settings == SMALL


def test_where_to_run_is_no_part_of_the_settings():
    keys = 'device = "cuda:1"\nthreads = 2\nrequire_gpu = true\nhost_cap_bytes = 4096\n'
    read = parse_run_file((keys + SMALL_RUN).encode(), "run.toml").unwrap()
    wanted = Execution(device="cuda:1", threads=2, require_gpu=True, host_cap_bytes=4096)
    assert (read.settings, read.execution) == (SMALL, wanted)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[box]", "[box", "not valid TOML"),
        ("seed", "sead", "sead is unknown (did you mean seed?)"),
        ("width", "zzz", "network.zzz is unknown (choose from layers, width, components"),
        ('model = "heston"', "", "model is missing"),
        (
            '"heston"',
            '"sabr"',
            "model is 'sabr', and must be one of gbm, heston, merton, bates, rough_bergomi",
        ),
        ('"heston"', "3", "model is 3, and must be text"),
        ("seed = 3", "seed = true", "seed is True, and must be a whole number"),
        ("seed = 3", "seed = -1", "seed is -1, and must be from 0 to"),
        ("seed = 3", 'device = "tpu"', "device is 'tpu', which names no device"),
        ("seed = 3", 'require_gpu = "no"', "require_gpu is 'no', and must be true or false"),
        (
            "seed = 3",
            'payoff = "digital"',
            "payoff is 'digital', and must be one of european, asian",
        ),
        ("seed = 3", 'payoff = "asian"', "box.carry is missing"),
        ("seed = 3", "fixings = 4", 'fixings is for payoff = "asian"'),
        (
            "3\n\n[box]",
            '3\npayoff = "asian"\nfixings = 5\n[box]\ncarry = [0, 0]',
            "of the 5 fixings",
        ),
        ("seed = 3", "threads = 0", "threads is 0"),
        ("seed = 3", "host_cap_bytes = 1.5", "host_cap_bytes is 1.5, and must be a whole number"),
        ("[network]", "[[network]]", "must be a table"),
        ("[box]", "[[box]]", "must be a table"),
        ("steps = 1500", "steps = 2.5", "training.steps is 2.5, and must be a whole number"),
        ("steps = 1500", "steps = 0", "training.steps is 0"),
        ("steps = 1500", "steps = 1000000000", "contracts x training.steps"),
        ("rate = 0.01", "rate = nan", "training.learning_rate is nan"),
        ("rate = 0.01", 'rate = "0.01"', "training.learning_rate is '0.01', and must be a number"),
        ("paths = 128", "paths = 100", "a power of two"),
        ("paths = 128", "paths = 1048576", "contracts x paths x time_steps"),
        ("xi = [0.1, 1]", "", "box.xi is missing"),
        ("xi =", "sigma =", "box.sigma is unknown: heston has v0, kappa"),
        ("xi = [0.1, 1]", "xi = 0.5", "box.xi is 0.5, and must be [lowest, highest]"),
        ("xi = [0.1, 1]", "xi = [1, 0.1]", "box.xi is [1.0, 0.1], and must be in rising order"),
        ("xi = [0.1, 1]", "xi = [0, 1]", "within [0.001, 10]"),
        ("xi = [0.1, 1]", "xi = [0.1, inf]", "box.xi is [0.1, inf]"),
        ("[0.1, 1]\nrho = [-0.9, 0]", "[0.1, 5]\nrho = [0, 0.9]", "at least 18 time_steps"),
    ],
)
def test_a_bad_run_file_is_refused_by_key(old, new, message):
    assert old in SMALL_RUN
    error = parse_run_file(SMALL_RUN.replace(old, new).encode(), "run.toml").failure()
    assert error.subject == "run.toml"
    assert message in error.reason


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"network": pricing.NetworkSettings(width=0)}, "network.width is 0"),
        ({"training": pricing.TrainingSettings(steps=1e3)}, "must be a whole number"),
    ],
)
def test_settings_made_in_python_are_checked_before_any_effect(device, change, message):
    rehearsal = smc.dry_run(pricing.train(evolve(SMALL, **change)), device)
    assert message in str(rehearsal.failure)
    assert rehearsal.effects == ()
