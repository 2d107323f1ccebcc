"""Time zones as they are written after a time. The machine's own zone is never asked."""

from __future__ import annotations

import functools
import re
from datetime import timedelta, timezone, tzinfo
from importlib.resources import files
from zoneinfo import ZoneInfo

OFFSET = r"(?:GMT|UTC?)? ?(?P<sign>[+-])(?P<hours>[0-9]{1,2}):?(?P<minutes>[0-5][0-9])?"
REGION = r"[A-Z][A-Za-z]+(?:/[A-Z][A-Za-z_-]+){1,2}"

_ABBREVIATIONS = {
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "MST PDT",
    -6: "MDT",
    -5: "EST CDT",
    -4: "EDT",
    0: "Z UT UTC GMT WET",
    1: "CET MEZ BST WEST",
    2: "CEST MESZ EET SAST",
    3: "EEST MSK",
    8: "HKT SGT AWST",
    9: "JST KST",
    10: "AEST",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_HOURS_EAST = {name: hours for hours, names in _ABBREVIATIONS.items() for name in names.split()}
_AMBIGUOUS = ("CST", "IST", "AST")
"""Each is in use for several zones."""
_REGIONS = {
    "ET": "America/New_York",
    "CT": "America/Chicago",
    "MT": "America/Denver",
    "PT": "America/Los_Angeles",
}
_IN_A_NAME = re.compile(
    rf"(?<![A-Za-z])(?:(?=GMT|UTC){OFFSET}|(?=Africa|America|Asia|Australia|Europe|Pacific|US/)"
    rf"{REGION}|(?:{'|'.join(name for name in (*_HOURS_EAST, *_AMBIGUOUS) if len(name) > 2)})"
    rf"|(?<=[(\[])(?:{'|'.join(_REGIONS)}))(?![A-Za-z])"
)


@functools.lru_cache(maxsize=256)
def zone_of(text: str) -> tzinfo:
    """An offset, an abbreviation, or a region as in `Europe/Paris`. May raise ValueError."""
    if (match := re.fullmatch(OFFSET, text)) and int(match["hours"]) < 24:
        east = timedelta(hours=int(match["hours"]), minutes=int(match["minutes"] or 0))
        return timezone(-east if match["sign"] == "-" else east)
    if text.upper() in _HOURS_EAST:
        return timezone(timedelta(hours=_HOURS_EAST[text.upper()]))
    region = _REGIONS.get(text, text)
    # The package's rules, since those of the system differ from one machine to the next.
    if re.fullmatch(REGION, region) and (rules := files("tzdata.zoneinfo") / region).is_file():
        with rules.open("rb") as file:
            return ZoneInfo.from_file(file, region)
    raise ValueError(f"has the zone {text}, which is ambiguous or unknown: write it as +02:00 is")


def zone_in(name: str) -> str:
    """As in `Date Time, GMT-05:00` and `time (EST)`; or nothing."""
    match = _IN_A_NAME.search(name)
    return match[0] if match else ""
