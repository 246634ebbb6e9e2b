"""The tools that every queue library's probe is built from."""
