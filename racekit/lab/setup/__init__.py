"""What a scenario's trials share: its tables, connections, broker and replica."""
