"""The terms `max_pages`, `max_bytes` and `hours`: how much a site is asked for, and when."""
