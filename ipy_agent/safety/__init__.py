"""What may run, and what may reach the model."""
