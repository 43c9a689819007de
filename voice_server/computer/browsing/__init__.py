"""A real Chromium as a surface, fenced in."""
