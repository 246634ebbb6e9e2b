"""The pytest plugin, its fixtures, and the Django test runner."""
