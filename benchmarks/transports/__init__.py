"""A caller for each transport, and the gap that each hears."""
