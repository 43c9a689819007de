"""Tools as an author writes them, the threads that they run in, and their questions for consent."""
