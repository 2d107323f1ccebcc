from pathlib import Path

import public_surface


def test_the_public_names_signatures_and_flags_are_those_that_were_released():
    pinned = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    assert list(public_surface.lines()) == pinned
