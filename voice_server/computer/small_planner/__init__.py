"""The parts of the planner for small models. Only `computer.small` imports them."""
