"""One run of a scenario: who acts, what each step does, and what came of it."""
