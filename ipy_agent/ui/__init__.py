"""What the user sees and types into: the magic, a cell's output, the terminal, the program and the chat panel."""
