"""Recognition of numbers, quantities, dates and variant spellings in text."""

import re
import unicodedata

# Matches more than can be parsed, so that a column of "1,200" or "12%" is an error and not categorical.
_NUMBER_LIKE = re.compile(r"[-+\u2212(<>$€£¥\s]*[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?[-)%$€£¥\s]*")
_NUMBER = r"[-+\u2212]?[.,]?\d(?:[\d.,'\s]*\d)?"
_CURRENCY = r"(?:USD|EUR|GBP|JPY|CNY|INR|[A-Z]{0,2}[$€£¥₹₩₽]|(?:CHF|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?|Rs\.?) )"
# An ordinal's suffix is not a unit. A unit may end in an exponent, as "kg/m2" does.
_UNIT = r"(?!(?:st|nd|rd|th)\b)(?:[^\W\d_]|[°%℃㎡])(?:[^\W\d_]|[°%/. ]){0,20}[23]?"
_QUANTITY = re.compile(
    rf"(?:{_CURRENCY}|[~≈≤≥])\s*(?P<prefixed>{_NUMBER})[kKmM]?|(?P<number>{_NUMBER})\s*(?P<unit>{_UNIT})"
)
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY, _YEAR = r"[0-3]?\d", r"(?:19|20)\d\d"
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|[-+]\d\d:?\d\d))?"
_DATE_FORMS = (
    rf"{_YEAR}[-/.]{_DAY}[-/.]{_DAY}",
    rf"{_DAY}[-/.]{_DAY}[-/.](?:{_YEAR}|\d\d)",
    rf"{_YEAR}[-/](?:0[1-9]|1[0-2])",
    rf"(?:{_DAY}[-/. ]*)?{_MONTH}[-/ ]+(?:{_DAY},? )?(?:{_YEAR}|\d\d)",
    rf"{_DAY}{_MONTH}{_YEAR}",
)
_DATE = re.compile(rf"(?:{'|'.join(_DATE_FORMS)})(?:[ t,]+{_TIME})?|{_TIME}", re.IGNORECASE)
_NUMBER_PAIR = re.compile(rf"{_NUMBER} ?(?:[/x±]|\+/-) ?{_NUMBER}")
_DASH = re.compile(r"[-\u2010-\u2015\u2212]+")
_ZERO_PADDED = re.compile(r"0\d+")


def looks_numeric(cell: str) -> bool:
    return _NUMBER_LIKE.fullmatch(cell) is not None and not looks_like_date(cell)


def looks_like_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def is_number_pair(cell: str) -> bool:
    """Return whether `cell` is two measurements, such as the blood pressure "120/80"."""
    return _NUMBER_PAIR.fullmatch(cell) is not None


def is_dash(cell: str) -> bool:
    return _DASH.fullmatch(cell) is not None


def is_zero_padded(cell: str) -> bool:
    """Return whether `cell` is a code such as "007"."""
    return _ZERO_PADDED.fullmatch(cell) is not None


def split_quantity(cell: str) -> tuple[str, str] | None:
    """Return the number and the suffix of a cell such as "60 kg" or "USD 5", and None for other text."""
    match = _QUANTITY.fullmatch(cell)
    return (match["prefixed"] or match["number"], match["unit"] or "") if match else None


def normalize_label(label: str) -> str:
    """Return `label` in lower case and Unicode form NFKC, with single spaces and no trailing period."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")
