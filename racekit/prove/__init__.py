"""Proves a finding by running the real job at the moment of the enqueue, and again later."""
