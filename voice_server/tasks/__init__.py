"""The slow side: tasks, the loop that works on them, and the one runner of tools."""
