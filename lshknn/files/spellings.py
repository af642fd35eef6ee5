"""Numbers, dates and truth values as people and spreadsheets write them. Each function gives None for anything else."""

import contextlib
import functools
import math
import re
import unicodedata
from datetime import datetime
from typing import Any

from pydantic_core import from_json

from lshknn.filters.pairs import instant

_CURRENCY = r"[$€£¥₹₩₽₺]|US\$|R\$|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|PLN|zł|kr\.?|元"
_AMOUNT = re.compile(rf"(\(?-?)\s?({_CURRENCY})?\s?(-?[\d.,].*?)\s?({_CURRENCY})?(\)?)")
_SIGNS = {"EUR": "€", "USD": "$", "US$": "$", "GBP": "£"}
_GROUPING = {"point": ",", "comma": "."}
_NUMBERS = {
    # No zero leads, and a bare "12E3" is more likely a code.
    decimal: re.compile(
        rf"-?(?=[\d{mark}]?\d|\d)(0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[{grouping}'\u2019 \xa0\u202f][0-9]{{3}})+)?"
        rf"(?:[{mark}]([0-9]+))?((?(2)[eE][+-]?|[eE][+-])[0-9]{{1,3}})?"
    )
    for (decimal, grouping), mark in zip(_GROUPING.items(), ".,", strict=True)
}
_TRUTHS = {"true": True, "false": False, "yes": True, "no": False}
_MOMENT = re.compile(
    r"(.{6,20}?)(?:(?:T|,? +)(\d\d?):(\d\d)(:\d\d(?:\.\d+)?)? ?([AP]M)? ?(Z|UTC|[+-]\d\d:?\d\d)?)?", re.I
)
_ANY_ORDER = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
)
_DAYS = {
    "dmy": ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d/%m/%y", *_ANY_ORDER),
    "mdy": ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", *_ANY_ORDER),
}


def amount(text: str) -> tuple[str, str]:
    """The bare number, and its currency or nothing. Accountants write a negative one in brackets."""
    if not text.isascii() and not re.search("[\xb2\xb3\xb9\xbc-\xbe\u2070-\u218f]", text):  # 5² is not 52
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    if text[-1] == "-":
        text = "-" + text[:-1]
    if text[-1].isdigit() and text[0].isdigit():
        return text, ""
    if not (found := _AMOUNT.fullmatch(re.sub(r"^\+(?=\d{1,6}\b)(?!.*\d[ -]\d)", "", text))):
        return text, ""
    sign, before, digits, after, bracket = found.groups(default="")
    if ("(" in sign) != bool(bracket):
        return text, ""
    return "-" * bool(sign) + digits, _SIGNS.get(before + after, before + after)


def number(decimal: str, text: str) -> int | float | None:
    if not (found := _NUMBERS[decimal].fullmatch(text := amount(text)[0])):
        return None
    whole, fraction, exponent = found.groups(default="")
    if len(digits := whole if whole.isdigit() else re.sub(r"\D", "", whole)) > 18:
        return None
    digits = "-" * text.startswith("-") + digits
    if not (fraction or exponent):
        return int(digits)
    return value if math.isfinite(value := float(f"{digits}.{fraction or 0}{exponent}")) else None


def truth(text: str) -> bool | None:
    return _TRUTHS.get(text.lower())


def structure(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return from_json(text, allow_inf_nan=False) if text[0] in "[{" else None
    return None


def date(order: str, text: str) -> str | None:
    """In the spelling that filters take."""
    if instant(text) is not None and " " not in text:
        return text
    if not (found := _MOMENT.fullmatch(text)) or not (day := _day(order, found[1])):
        return None
    _, hour, minute, seconds, half, zone = found.groups(default="")
    if not hour:
        return day
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    zone = f"{zone[:3]}:{zone[-2:]}" if zone[:1] in ("+", "-") else "Z" * bool(zone)
    return text if instant(text := f"{day}T{hours:02}:{minute}{seconds or ':00'}{zone}") is not None else None


@functools.lru_cache(1 << 14)
def _day(order: str, text: str) -> str | None:
    padded = ("%d.%m.%y" if order == "dmy" else "%m.%d.%y",) * (len(text) == 8)  # 1.2.10 is a version
    for format in (*_DAYS[order], *padded):
        with contextlib.suppress(ValueError):
            return datetime.strptime(text, format).date().isoformat()
    return None
