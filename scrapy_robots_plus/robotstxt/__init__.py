"""The robots.txt format (RFC 9309). No I/O, and no content raises."""

from .file import RobotsTxt, Verdict
from .groups import Group
from .lines import Line
from .values import RequestRate, VisitTime

__all__ = ["Group", "Line", "RequestRate", "RobotsTxt", "Verdict", "VisitTime"]
