"""Refuse a column of text that was meant as numbers, or that only identifies the rows."""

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
_EXAMINED = 20_000  # twice the most levels that a model may have


def refuse_misread(name: str, levels: list[Any], n_rows: int) -> None:
    """`levels` are those of plain text, which nobody said was a category."""
    some = levels[:_EXAMINED]
    evidence = _evidence(
        [(v.decode("latin-1") if type(v) is bytes else str(v)).strip() for v in some]
    )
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
    # Unlike amounts, codes keep their leading zeros, or are many and all of four or more digits.
    padded = any(len(text) > 1 and text[0] == "0" for text in numbers)
    alike = len(set(map(len, numbers))) == 1 and len(numbers[0]) >= 4
    if not amounts and (padded or (alike and len(numbers) > _POSTCODES)):
        return None
    example = (amounts or numbers)[0]
    return f"holds numbers such as {example!r}" + (f" and {strays[0]!r}" if strays else "")
