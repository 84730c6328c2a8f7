"""Records of what a turn changed, so that it can be put back."""
