"""Gets robots.txt and tdmrep.json through Scrapy's engine."""
