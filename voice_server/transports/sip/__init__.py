"""SIP over UDP, on aiosipua."""
