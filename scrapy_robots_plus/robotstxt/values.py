"""The values of the lines that are not rules. An unusable one reads as None."""

import math
import re
from datetime import time
from typing import NamedTuple

_UNIT_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_UNIT = r"\s*(?:(ms)|(s)(?:ec(?:ond)?s?)?|(m)(?:in(?:ute)?s?)?|(h)(?:(?:ou)?rs?)?|(d)(?:ays?)?)"
_DELAY = re.compile(rf"\+?(\d+(?:[.,]\d*)?|[.,]\d+)(e[+-]?\d+)?(?:{_UNIT})?[.;]?", re.ASCII)
_RATE = re.compile(rf"(\d{{1,12}})\s*/\s*(\d{{1,12}})(?:{_UNIT})?(?:\s+(\S.*))?", re.ASCII)
_PATH_AND_VALUE = re.compile(r"(/[^ \t]*)?[ \t]*(.*)", re.DOTALL)
_PERIOD = re.compile(r"(\d\d?):?(\d\d)(?:\s*-\s*|\s+)(\d\d?):?(\d\d)(?:\s*(?:utc|gmt))?", re.ASCII)


class RequestRate(NamedTuple):
    requests: int
    seconds: int
    start_time: time | None
    end_time: time | None


class VisitTime(NamedTuple):
    start_time: time
    end_time: time


def parse_delay(value: str) -> float | None:
    if not (match := _DELAY.fullmatch(value.lower())):
        return None
    number, exponent, *units = match.groups("")
    seconds = float(number.replace(",", ".") + exponent) * _UNIT_SECONDS["".join(units)]
    return seconds if math.isfinite(seconds) else None


def parse_rate(value: str) -> RequestRate | None:
    if not (match := _RATE.fullmatch(value.lower())):
        return None
    requests, amount, *units, hours = match.groups("")
    seconds = math.ceil(int(amount) * _UNIT_SECONDS["".join(units)])
    if not (int(requests) and seconds):
        return None
    return RequestRate(int(requests), seconds, *(parse_period(hours) or (None, None)))


def split_path(value: str) -> tuple[str, str]:
    """The path that may start a usage signal, and the rest."""
    path, rest = _PATH_AND_VALUE.findall(value)[0]
    return path, rest


def parse_period(value: str) -> VisitTime | None:
    if not (match := _PERIOD.fullmatch(value.lower())):
        return None
    start_hour, start_minute, end_hour, end_minute = map(int, match.groups())
    try:
        return VisitTime(time(start_hour, start_minute), time(end_hour, end_minute))
    except ValueError:
        return None
