"""PoliteRedisQueue: the queue that scrapy-redis workers share."""
