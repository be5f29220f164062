"""Tells a host that refuses from URLs that are broken, and learns the pace that the host allows.

It does not guess why pages fail. It asks again for a page that worked, the control. judge.py has
the host's states, and docs/waiting.md the rules in a user's words.
"""
