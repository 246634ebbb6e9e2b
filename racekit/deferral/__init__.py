"""`after_commit` and the hooks built on it, which hold a job back until the commit."""
