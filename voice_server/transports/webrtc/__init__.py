"""WebRTC, on aiortc."""
