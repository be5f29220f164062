"""A failed request's history, which its retry carries in meta through any queue.

docs/formats.md has the format. It is made of plain values, so that any serialiser takes it.
"""

import math
from typing import Any

from scrapy import Request

from ...core.health.attempts import History
from ...core.interfaces import Clock

HISTORY = "robots_plus_history"


def store_history(history: History, retry: Request, clock: Clock) -> None:
    retry.meta[HISTORY] = {
        "id": history.id,
        "priority": history.priority,
        "sends": history.sends,
        "failed_runs": history.failed_runs,
        "failed_on": clock.date() - (clock.now() - min(history.failed_at, clock.now())),
        "suits_a_probe": history.suits_a_probe,
        "waits_for_next_run": history.waits_for_next_run,
    }


def load_history(stored: dict[str, Any], clock: Clock, run_began_on: float) -> History:
    """A failure from before this process began belongs to an earlier run."""
    history = History(stored["priority"], failed_runs=stored["failed_runs"], id=stored["id"])
    if stored["failed_on"] >= run_began_on:
        history.sends, history.suits_a_probe = stored["sends"], stored["suits_a_probe"]
        history.failed_at = clock.now() - (clock.date() - stored["failed_on"])
        history.waits_for_next_run = stored["waits_for_next_run"]
    return history


def priority_as_probe(retry: Request) -> float:
    """A retry goes as a probe with its first priority. One that suits no probe has the lowest."""
    stored = retry.meta[HISTORY]
    return float(stored["priority"]) if stored["suits_a_probe"] else -math.inf
