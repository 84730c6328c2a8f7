"""VS Code: the extension, how it is installed, and the view of a turn that asks its questions there."""
