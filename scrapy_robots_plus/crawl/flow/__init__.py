"""A request's way from the scheduler to the site. download.py follows it from end to end."""
