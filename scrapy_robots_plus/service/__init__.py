"""The rules and turns of one crawl, shared by its middleware, queue and reports."""

from .clearances import Agents, clearance_of
from .denials import Denials
from .service import Service

__all__ = ["Agents", "Denials", "Service", "clearance_of"]
