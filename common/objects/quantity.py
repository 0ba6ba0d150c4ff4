"""Kubernetes quantities as exact integers.

Every amount in Berth is in thousandths of its unit, which is the precision that the API server
keeps: one CPU, one byte and one GPU are each 1000.
"""

import re
from decimal import ROUND_UP, Context, Decimal
from functools import lru_cache
from math import ceil

UNIT = 1000
LARGEST = (2**63 - 1) * UNIT  # Kubernetes caps binary quantities here, and Berth all of them

WireQuantity = str | int | float

_BINARY = {"Ei": 2**60, "Pi": 2**50, "Ti": 2**40, "Gi": 2**30, "Mi": 2**20, "Ki": 2**10}
_DECIMAL = {"E": 18, "P": 15, "T": 12, "G": 9, "M": 6, "k": 3, "": 0, "m": -3, "u": -6, "n": -9}
_SYNTAX = re.compile(r"([+-]?)([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE]([+-]?[0-9]+)|([KMGTPE]i|[numkMGTPE]?))")
_LONGEST_CACHED = 100
# The API server stores any number of digits. Past these bounds the result is the cap or one thousandth.
_ARITHMETIC = Context(prec=200, rounding=ROUND_UP, Emin=-200, Emax=200, traps=[])


class QuantityError(ValueError):
    pass


def parse_quantity(value: object) -> int:
    """The quantity in thousandths, rounded away from zero as the API server rounds."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise QuantityError(f"{value!r:.40} is not a quantity such as 500m, 4 or 16Gi")
    text = str(value)
    return _parse_short(text) if len(text) <= _LONGEST_CACHED else _parse(text)


def _parse(text: str) -> int:
    if not (match := _SYNTAX.fullmatch(text.strip())):
        raise QuantityError(f"{text!r:.40} is not a quantity such as 500m, 4 or 16Gi")
    sign, number, exponent, suffix = match.groups()
    value = _ARITHMETIC.create_decimal(f"{number}e{exponent or _DECIMAL.get(suffix, 0)}")
    amount = ceil(min(_ARITHMETIC.multiply(value, _BINARY.get(suffix, 1) * UNIT), Decimal(LARGEST)))
    return -amount if sign == "-" else amount


_parse_short = lru_cache(maxsize=4096)(_parse)


def is_bytes(resource: str) -> bool:
    return resource in ("memory", "storage", "ephemeral-storage") or resource.startswith("hugepages-")


def format_quantity(resource: str, amount: int) -> str:
    """The shortest usual spelling that is exact: 1500m, 4, 16Gi, 2G."""
    whole, rest = divmod(amount, UNIT)
    if rest:
        return f"{amount}m"
    if whole and is_bytes(resource):
        sizes = _BINARY | {suffix: 10**power for suffix, power in _DECIMAL.items() if power >= 0}
        return min((f"{whole // size}{name}" for name, size in sizes.items() if whole % size == 0), key=len)
    return str(whole)
