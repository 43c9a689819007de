"""What the core asks of models, and how it runs them."""
