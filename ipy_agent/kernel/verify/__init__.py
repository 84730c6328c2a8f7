"""Running a notebook again in a fresh kernel, and saying why it does not give the same results."""
