"""ROBOTS_PLUS_REPORT: the trail of what was obeyed, and the page that is drawn from it."""
