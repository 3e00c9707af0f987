"""Recognise a column of numbers, or of identifiers, that would become a level for each value."""

from __future__ import annotations

import re
from typing import Any

_CURRENCY = r"(?:[$€£¥₹]|R\$|USD|EUR|GBP|CHF|kr\.?)"
_DIGITS = r"(?:\d+(?:[ '\xa0\u202f]\d{3})+,\d+|\d+(?:[.,']\d+)*\.?|[.,]\d+)(?:[eE][-+]\d+)?"
_NUMBER = re.compile(rf"[-+(]?{_CURRENCY}?\s*[-+]?{_DIGITS}\s*(?:{_CURRENCY}|%)?\)?")
_WHOLE = re.compile(r"[-+]?\d+")
_BLANKS = {"", "-", "--", ".", "?", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "missing"}

# The limits below are judgements. A false alarm costs little: the error says how to overrule it.
_MANY = 20  # fewer levels or rows than this prove nothing
_STRAY_SHARE = 0.1  # words among at least ten times as many numbers are slips
_LEVELS_PER_ROW = 0.8  # at this ratio most levels have a single row
_POSTCODES = 200  # more than there are calendar years in a data set
_EXAMINED = 20_000


def refuse_misread(name: str, levels: list[Any], n_rows: int) -> None:
    """Raise if the distinct values of a text column do not look like the levels of a category."""
    evidence = _evidence([str(level).strip() for level in levels[:_EXAMINED]])
    if evidence is None and n_rows >= _MANY and len(levels) > _LEVELS_PER_ROW * n_rows:
        evidence = f"has {len(levels)} different values in {n_rows} rows"
    if evidence is not None:
        raise ValueError(
            f"{name!r} was read as text but {evidence}, so each value would get a coefficient. "
            f"Convert it to numbers; or, if it is a category, give it a categorical type or "
            f"write C({name}) in a formula"
        )


def _evidence(texts: list[str]) -> str | None:
    numbers = [text for text in texts if _NUMBER.fullmatch(text)]
    if not numbers:
        return None
    strays = [text for text in texts if not _NUMBER.fullmatch(text)]
    words = [text for text in strays if text.lower() not in _BLANKS]
    if words and (len(numbers) < _MANY or len(words) > _STRAY_SHARE * len(numbers)):
        return None
    amounts = [text for text in numbers if not _WHOLE.fullmatch(text)]
    if amounts:
        return f"holds numbers such as {amounts[0]!r}" + (f" and {strays[0]!r}" if strays else "")
    if strays and not _are_postcodes(numbers):
        return f"holds numbers apart from {strays[0]!r}"
    return None


def _are_postcodes(numbers: list[str]) -> bool:
    """Unlike amounts, codes keep their leading zeros, or are many and all of one length."""
    padded = any(len(text) > 1 and text[0] == "0" for text in numbers)
    return padded or (len(numbers) > _POSTCODES and len(set(map(len, numbers))) == 1)
