"""Whose turn it is. No I/O: every call is given the time."""

from .pacer import Pacer, Wait
from .rota import Hold, Rota

__all__ = ["Hold", "Pacer", "Rota", "Wait"]
