"""A host's health: failures in, a retry decision and a pace out. Read health.py first.

A site either says "not now", or merely fails, and then the reason is a guess. No guess is always
right, so each is kept cheap. docs/waiting.md has the five guarantees that hold whatever is guessed.
"""
