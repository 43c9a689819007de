"""Tools that an author can opt into: each item goes in `Agent(tools=[...])`."""
