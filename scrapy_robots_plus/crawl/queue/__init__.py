"""A scheduler queue that hands out only requests that can start now."""
