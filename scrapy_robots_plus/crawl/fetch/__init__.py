"""Fetches files of rules through Scrapy's downloader."""
