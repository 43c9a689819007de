"""A seeded simulation of whole calls, in which engines, tools, the store and the lines all fail."""
