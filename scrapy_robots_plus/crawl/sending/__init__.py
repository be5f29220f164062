"""A request's way from the scheduler to the site. checks.py follows it from end to end."""
