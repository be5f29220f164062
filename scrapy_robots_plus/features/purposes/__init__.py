"""ROBOTS_PLUS_PURPOSES: what sites say about the use of their pages, and its enforcement."""
