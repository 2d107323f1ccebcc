"""Days of the calendar as people and programs write them, read by dateutil.

No reading depends on today's date or on the locale. Nothing that is missing is filled in.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from datetime import date, datetime

from dateutil.parser import parse, parserinfo  # type: ignore[import-untyped]

ORDERS = ("dmy", "mdy", "ymd")
"""In which the numbers of day, month and year may come."""
LONGEST_DATE = 120
ORDER_ADVICE = "give the order in the column's name, as in `date (dd/mm/yyyy)`"

_OTHER_MONTH_NAMES = (
    "januar jänner janvier janv enero ene gennaio gen janeiro januari",
    "februar février févr febrero febbraio fevereiro fev februari",
    "märz mär mrz mars marzo março maart mrt",
    "avril avr abril abr aprile",
    "mai mayo maggio mag maio mei",
    "juni juin junio giugno giu junho",
    "juli juillet juil julio luglio lug julho",
    "août agosto ago augustus",
    "septembre septiembre settembre set setembro",
    "oktober okt octobre octubre ottobre ott outubro out",
    "novembre noviembre novembro",
    "dezember dez décembre déc diciembre dic dicembre dezembro",
)
"""In German, French, Spanish, Italian, Portuguese and Dutch."""
_OTHER_WEEKDAY_NAMES = (
    "montag lundi lunes lunedì maandag",
    "dienstag mardi martes martedì dinsdag",
    "mittwoch mercredi miércoles mercoledì woensdag",
    "donnerstag jeudi jueves giovedì donderdag",
    "freitag vendredi viernes venerdì vrijdag",
    "samstag samedi sábado sabato zaterdag",
    "sonntag dimanche domingo domenica zondag",
)
"""In full only, since `mar` is a month too."""
_FILLERS = "_ : @ um à de a las alle ore às om 年 月 日 년 월 일"
_THREE_NUMBERS = re.compile(r"[0-9]([-/._:]) ?[0-9]+\1 ?[0-9]|[年년] ?[0-9]+[月월]")
_LAST_YEAR_IN_TWO_DIGITS = 2068
"""As in POSIX."""
_PATTERN = re.compile(r"(?<![a-z])" + r"[-/. ]?".join(["(dd?|mm?m?|yyyy|yy)"] * 3) + "(?![dmy])")


def _together(english: Iterable[Iterable[str]], others: Iterable[str]) -> list[tuple[str, ...]]:
    return [(*ours, *theirs.split()) for ours, theirs in zip(english, others, strict=True)]


class _Vocabulary(parserinfo):  # type: ignore[misc]
    JUMP = (*parserinfo.JUMP, *_FILLERS.split())
    MONTHS = _together(parserinfo.MONTHS, _OTHER_MONTH_NAMES)
    WEEKDAYS = _together(parserinfo.WEEKDAYS, _OTHER_WEEKDAY_NAMES)

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """dateutil's own takes the century from today's date."""
        if century_specified or year > 99:
            return year
        return _LAST_YEAR_IN_TWO_DIGITS - (_LAST_YEAR_IN_TWO_DIGITS - year) % 100


_VOCABULARY = _Vocabulary()


@functools.lru_cache(maxsize=1 << 12)
def day_readings(text: str) -> Mapping[str, date]:
    """The day that `text` is under each order that fits it.

    `01/02/2024` has two different readings, `1 Feb 2024` three equal ones, and `Feb 2024` none.
    """
    if len(text) > LONGEST_DATE or not re.search("[0-9]", text):
        return {}
    with suppress(ValueError):
        return dict.fromkeys(ORDERS, date.fromisoformat(text))
    numbers, words = re.findall("[0-9]+", text), re.findall(r"[^\W\d_]+", text)
    if len(numbers) == 2 and any(map(_VOCABULARY.month, words)):
        day = _parsed(text, "dmy")
        whole = day and any(_spell(numbers, order, day) for order in ("dy", "yd"))
        found = dict.fromkeys(ORDERS, day) if whole else {}
    elif len(numbers) == 1 and len(numbers[0]) == len("20240201"):
        found = dict.fromkeys(ORDERS, _parsed(numbers[0], "ymd")) if _is_bare(words) else {}
    elif len(numbers) != 3 or not _THREE_NUMBERS.search(text):
        found = {}
    elif len(numbers[0]) == len("2024"):
        day = _parsed(text.replace(":", "-"), "ymd")  # cameras write 2024:02:01
        found = dict.fromkeys(ORDERS, day) if day and _spell(numbers, "ymd", day) else {}
    else:
        # dateutil falls back on another order where the one that it is asked for does not fit.
        tried = {order: _parsed(text, order) for order in ORDERS}
        found = {order: day for order, day in tried.items() if day and _spell(numbers, order, day)}
    weekdays = set(map(_VOCABULARY.weekday, words)) - {None}
    return {order: day for order, day in found.items() if day and weekdays <= {day.weekday()}}


def orders_shown(texts: Iterable[str]) -> Set[str]:
    """The orders that fit all of a column's dates. With points, the day is first if it can be."""
    dates = {text: found for text in set(texts) if (found := day_readings(text))}
    orders = set(ORDERS).intersection(*dates.values())
    unclear = [text for text, found in dates.items() if len(set(found.values())) > 1]
    pointed = all(re.search(r"[0-9]\. ?[0-9]+\.", text) for text in unclear)
    return {"dmy"} if pointed and "dmy" in orders else orders


def order_in(name: str) -> str | None:
    """As in `Date (dd/mm/yyyy)`."""
    match = _PATTERN.search(name.lower())
    order = "".join(part[0] for part in match.groups()) if match else None
    return order if order in ORDERS else None


def settled_day(text: str, orders: Set[str]) -> date:
    """Its one reading under the column's orders, or else its only one. May raise ValueError."""
    found = day_readings(text)
    days = {found[order] for order in orders if order in found} or set(found.values())
    if not days:
        raise ValueError("is not a date with a day, a month and a year, such as 2024-05-31")
    if len(days) > 1:
        choices = " or ".join(map(str, sorted(days)))
        raise ValueError(f"may be {choices}: {ORDER_ADVICE}")
    return days.pop()


def _parsed(text: str, order: str) -> date | None:
    start = datetime(1, 1, 1)
    flags = {"dayfirst": order == "dmy", "yearfirst": order == "ymd", "ignoretz": True}
    try:
        found: datetime = parse(text, _VOCABULARY, default=start, **flags)
    except (ValueError, ArithmeticError):
        return None
    return found.date() if found.time() == start.time() else None


def _spell(numbers: list[str], order: str, day: date) -> bool:
    """Whether they are the parts of that day, in that order."""
    spellings = {
        "d": (f"{day.day}", f"{day.day:02}"),
        "m": (f"{day.month}", f"{day.month:02}"),
        "y": (f"{day.year}", f"{day.year % 100:02}"),
    }
    return all(number in spellings[part] for number, part in zip(numbers, order, strict=True))


def _is_bare(words: list[str]) -> bool:
    return all(map(_VOCABULARY.jump, words))
