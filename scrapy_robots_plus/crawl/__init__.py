"""All that imports Scrapy. To follow a request, start at flow/flow.py."""
