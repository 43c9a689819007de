"""The `voice-server` command."""
