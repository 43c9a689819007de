"""What a call knows so far, which listening, speaking and tasks all read."""
