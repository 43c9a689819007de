"""Two pure state machines, for the turn and for the open question: events in, actions out."""
