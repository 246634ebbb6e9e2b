"""Turns files into outlines, and works out what their expressions stand for."""
