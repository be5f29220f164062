"""Enforces what sites say about the use of their pages."""
