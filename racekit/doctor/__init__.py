"""Table or broker? Looks at any jobs table, and only reads."""
