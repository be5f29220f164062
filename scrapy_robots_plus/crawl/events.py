"""Signals to the reports. They are not public."""

fetched = object()  # site, outcome
denied = object()  # kind, site, url, denial
visited = object()  # visit, ended_at
