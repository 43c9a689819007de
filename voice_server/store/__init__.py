"""What outlives the process: calls, journals, tasks, timers and the audit log."""
