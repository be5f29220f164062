"""Where copies of robots.txt and each host's turn are kept. docs/stores.md has the format."""

from .base import Store, StoreError
from .choice import open_store

__all__ = ["Store", "StoreError", "open_store"]
