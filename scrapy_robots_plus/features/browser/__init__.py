"""Checks all that a scrapy-playwright page asks for. Nothing here imports Playwright."""
