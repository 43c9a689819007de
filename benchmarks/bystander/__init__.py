"""Whether a call keeps its audio while something else on its server goes wrong."""
