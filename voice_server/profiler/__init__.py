"""Where a call's time went, worked out from its journal alone."""
