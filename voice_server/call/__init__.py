"""One conversation, whatever carries it."""
