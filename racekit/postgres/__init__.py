"""PostgreSQL with no set-up: find or start a server, and lend out scratch space on it.

Proofs use the modules that need no psycopg 3, so this file imports nothing.
"""
