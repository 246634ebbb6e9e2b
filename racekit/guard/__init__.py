"""Applies the rule to a test run, and turns what breaks it into findings and advice."""
