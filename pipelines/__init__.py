"""The pipelines, and the audio models of two of them. The core finds them by entry point."""
