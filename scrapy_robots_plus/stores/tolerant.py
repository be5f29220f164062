"""A store whose faults are logged once, and never raised."""

import logging
import time
from collections.abc import Callable

from ..politeness.protocols import Store, T
from .base import StoreError

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 2.0


class TolerantStore:
    def __init__(self, store: Store, count: Callable[[str], None] = lambda stat: None) -> None:
        self.is_down = False
        self.store, self._count = store, count
        self._retry_at: float | None = None
        self._warned = False

    def call(self, call: Callable[[Store], T]) -> T | None:
        """Return None while the store is down, so that calls do not each wait for a timeout."""
        try:
            return None if self.is_down else call(self.store)
        except StoreError as error:
            self._went_down(error)
            return None

    def should_reconnect(self) -> bool:
        """Say yes once each time that `reconnect` is due."""
        if self._retry_at is None or time.monotonic() < self._retry_at:
            return False
        self._retry_at = None
        return True

    def reconnect(self) -> None:
        try:
            if self.store.shared:  # A private one would lose its data.
                self.store.open()
        except StoreError as error:
            self._went_down(error)
        else:
            self.is_down = False
            self._count("robots_plus/store/reconnections")

    def _went_down(self, error: StoreError) -> None:
        self.is_down, self._retry_at = True, time.monotonic() + RECONNECT_SECONDS
        self._count("robots_plus/store/errors")
        if not self._warned:
            self._warned = True
            logger.warning(
                "Cannot use %s: %s. Going on from memory until it is back. If other workers were "
                "seen on it, sites with a delay wait for that.",
                self.store.name,
                error,
            )
