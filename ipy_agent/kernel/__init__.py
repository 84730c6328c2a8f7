"""Running code and commands in the user's kernel, collecting their outputs, and analysing a cell before it runs."""
