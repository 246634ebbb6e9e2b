"""A project for the relay. BROKER and QUEUE in the environment say where its jobs go."""
