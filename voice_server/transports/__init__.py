"""Ways for a caller to reach a call."""
