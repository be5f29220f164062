from scrapy_redis.spiders import RedisSpider

from .spiders import Noting


class FromRedis(Noting, RedisSpider):
    name = "from_redis"

    def parse(self, response):
        self.seen(response)
