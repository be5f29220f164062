"""A file of rules: the answers to its fetch, what they mean, and what it allows."""
