"""Patterns that several families of terms share. They are matched against `words_of` a text."""

from __future__ import annotations

_REMARK = r"notes?|comments?|remarks?|id|ref|desk|book|trader|source|count?ry|currency|ccy|url"
KIND = r"style|type?|kind"
OWNER = r"opt|option|contract|product|instrument|security|trade|deal|derivative|payoff|exotic"
DESCRIPTION = (
    rf"(({OWNER}) ?)+(sub ?)?({KIND}|class|category|family|name|code|structure)?"
    rf"|(sub ?|ex )?({KIND})|structure|features?|flavou?r|variant"
)
"""The heading of a column that says what kind of option a row is."""

WHEN = r"dates?|dt|times?|t|years?|days|freq|frequency"
AVERAGE = r"average|averaging|avg|asian"


def heading_with(*patterns: str, but: str = "") -> str:
    """A heading that has each of these among its words, and nothing of `but` or of a remark."""
    present = "".join(rf"(?=.*\b(?:{pattern})\b)" for pattern in patterns)
    return rf"{present}(?!.*\b(?:{_REMARK}{'|' * bool(but)}{but})\b).*"


def flag(pattern: str) -> str:
    return rf"((is|has) ?)?({pattern})( (option|style|exercise|feature|flag|ind|indicator|y n))?"


def product(pattern: str) -> str:
    """A cell that names this kind of option, and not a company such as `American Airlines`."""
    option = r"options?|opt|calls?|puts?|style|exercise|vanilla"
    alone = rf"^((fx|eq|equity|index|stock) )?({pattern})$"
    no_company = "(?<!anglo )(?<!western )(?<!latin )"
    return rf"{alone}|{no_company}({pattern}) ?({option})|({option}) ({pattern})$"
