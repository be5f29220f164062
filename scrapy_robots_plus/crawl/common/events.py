"""Signals to the reports. They are not public. Each has its arguments listed beside it."""

fetched = object()  # site, outcome
denied = object()  # kind, site, denial
visited = object()  # visit
refused = object()  # visit, cause
recovered = object()  # visit
long_wait = object()  # asker, wait
idle = object()  # since, until, backlog
gave_up = object()
deferred = object()  # backlog
terms_changed = object()  # origins, which are those whose delay has changed
