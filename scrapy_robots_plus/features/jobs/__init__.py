"""JOBDIR: requests and their items survive a stop or a kill."""
