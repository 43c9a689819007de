"""The database and files that outlive the process: calls, journals, tasks, timers and the audit log."""
