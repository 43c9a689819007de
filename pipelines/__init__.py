"""The pipelines and the parts that they share. The core finds them by entry point."""
