"""What happened in a call, and what can be asked of one."""
