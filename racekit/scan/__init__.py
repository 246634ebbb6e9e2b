"""Finds unsafe enqueues by reading a project's source, which it never imports or runs."""
