"""What a server tells its operator: metrics, traces and logs. Each only reads the journal."""
