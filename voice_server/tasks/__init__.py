"""Background tasks: the reasoner's loop that works on them, and the runner of their tools."""
