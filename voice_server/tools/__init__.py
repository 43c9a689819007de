"""What a tool is, and where its code runs."""
