"""Chooses among tools, the caller's own words and known facts, for models too small to be trusted to write them."""
