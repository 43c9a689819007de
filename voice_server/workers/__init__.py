"""Several processes that take calls on one port."""
