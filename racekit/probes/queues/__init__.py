"""One probe for each queue library."""
