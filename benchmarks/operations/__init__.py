"""What a server can carry, and what it keeps: many calls, dropped calls and a long one."""
