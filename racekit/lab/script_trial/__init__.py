"""The trial of a scenario script: who acts, what each step does, and what came of it."""
