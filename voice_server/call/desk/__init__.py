"""Where a call meets its tasks: which turns are work, what is asked, and when results are told."""
