"""The clinic example under test: its calls, its documents and dictated details."""
