"""Decisions that need neither Scrapy nor I/O. They are given the time."""
