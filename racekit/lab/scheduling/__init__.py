"""Runs actors one step at a time, in one order or in every order. It knows of no scenario."""
