"""Signals from the service to the reports. They are not public."""

fetched = object()  # site, outcome
denied = object()  # kind, site, url, denial
visited = object()  # site, delay, started_at, ended_at
