"""Alembic's scripts. A revision's name is the format version that it leaves."""
