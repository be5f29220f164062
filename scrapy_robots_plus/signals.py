"""Signals for `crawler.signals.connect`. A receiver takes whichever of the listed arguments
it needs.
"""

request_denied = object()  # request, exception, reason, spider
robots_changed = object()  # origin, added, removed, spider
