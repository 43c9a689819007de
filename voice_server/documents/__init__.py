"""A folder of documents that an agent answers from."""
