BOT_NAME = "example"
SPIDER_MODULES = ["example.spiders"]
USER_AGENT = "ExampleBot/1.0"

ADDONS = {"scrapy_robots_plus.Addon": 100}

# The spiders print what happens. Add -L INFO or -L DEBUG to see the plugin's own log.
LOG_LEVEL = "WARNING"
TELNETCONSOLE_ENABLED = False

# Left unset, this shares turns and pauses with all of your crawls, through a file in your cache
# folder. The examples keep to themselves.
ROBOTS_PLUS_STORE = "sqlite:///:memory:"
