"""The events of a call, and their record."""
