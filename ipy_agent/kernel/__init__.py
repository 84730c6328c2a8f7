"""Running code and commands, describing variables, and reaching the notebook."""
