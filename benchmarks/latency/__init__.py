"""`voice-server bench`: calls an agent over WebRTC, and times what the caller hears."""
