"""What a crawl tells its user: its denials, its progress and a closing summary."""
