"""One probe for each database layer."""
