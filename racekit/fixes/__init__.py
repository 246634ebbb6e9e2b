"""The fixes, as production code."""
