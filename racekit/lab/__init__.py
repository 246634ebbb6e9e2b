"""Runs a scenario on real PostgreSQL in every order that matters."""
