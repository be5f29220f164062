"""A request's way from the scheduler to the site. flow.py follows it from end to end."""
