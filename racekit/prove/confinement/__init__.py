"""Keeps a job that racekit runs away from the user's files, and from starting processes."""
