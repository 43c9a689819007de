"""Tasks in a real browser, on sites served from loopback."""
