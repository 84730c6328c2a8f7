"""What a cell's source says without being run: its names, and which of it is the agent's own code."""
