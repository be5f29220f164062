"""A store in Redis, through which several machines share files and turns."""
