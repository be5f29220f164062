"""ROBOTS_PLUS_SITES: reads the terms that the user gives for sites, and follows their edits."""
