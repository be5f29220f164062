"""What the other parts of a crawl all use: its clock, its stores and Scrapy's messages."""
