import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("mypy")


@pytest.mark.slow
def test_mypy_finds_exactly_the_marked_errors():
    marked = Path(__file__).parent / "typing" / "rejected.py"
    # torch's annotations take most of mypy's time, and play no part here.
    settings = Path(__file__).parent / "typing" / "mypy.ini"
    command = [sys.executable, "-m", "mypy", "--config-file", settings, marked]
    checked = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert checked.returncode == 0, checked.stdout + checked.stderr
