"""The stores that need no server. They are the only part of the core that does I/O."""
