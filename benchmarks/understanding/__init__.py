"""How well callers are understood, on cases that training has not seen."""
