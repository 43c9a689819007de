"""The smallest agent, and the one that is benchmarked: `voice-server serve examples/hello.py`."""

from voice_server import Agent

agent = Agent("You are a friendly voice assistant. Answer in one or two short spoken sentences.")
