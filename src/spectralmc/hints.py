"""What to say of a name that is not known."""

from __future__ import annotations

import difflib
from collections.abc import Collection

_MOST_LISTED = 32


def hint(name: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(name, known, 1):
        return f"did you mean {close[0]}?"
    listed = ", ".join(list(known)[:_MOST_LISTED])
    return f"choose from {listed}" + ", ..." * (len(known) > _MOST_LISTED)
