"""An open voice agent server."""
