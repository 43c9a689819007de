"""From a model's token stream to clauses that are fit to be spoken."""
