"""All that imports Scrapy. To follow a request, start at sending/download.py."""
