"""Chooses among tools, the caller's own words and known facts, which small models would make up."""
