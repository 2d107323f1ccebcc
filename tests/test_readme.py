import re
from pathlib import Path

import make_chart

import spectralmc as smc

README = Path(__file__).parents[1] / "README.md"


def test_the_example_learns_and_prints_the_reference_digest(device, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", README.read_text(), re.DOTALL)
    names = {"under_test": device}
    exec(example.replace("smc.Cpu()", "under_test"), names)
    expected = smc.unwrap(smc.run(names["training"], smc.Reference()))
    assert capsys.readouterr().out == expected.digest + "\n"
    assert expected.losses[-1] < expected.losses[0] / 100


def test_the_table_of_speeds_is_that_of_the_reports():
    assert make_chart.table() in README.read_text()
