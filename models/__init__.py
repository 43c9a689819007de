"""One adapter per engine. The core finds them by entry point."""
