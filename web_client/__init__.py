"""The browser client: static files, served at `/`."""
