"""Each patch and private name of Scrapy's, and how its releases differ."""
