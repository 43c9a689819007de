"""What is kept of a call once it is over: its report, its delivery, and its deletion."""
