"""What the model can call: thin, typed functions."""
