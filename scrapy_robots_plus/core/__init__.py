"""Decisions that need no Scrapy. They are given the time, and only `stores` does I/O."""
