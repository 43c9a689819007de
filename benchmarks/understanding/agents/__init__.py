"""Agents for the held-out calls, written as a new user would write them."""
