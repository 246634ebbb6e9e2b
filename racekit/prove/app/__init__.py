"""Puts a real application under the lab's scheduler, for `race` and for `racekit run`."""
