"""Test an agent through the real pipelines, with fake models, on a virtual clock."""

from voice_server.testing.caller import Caller, simulate
from voice_server.testing.clock import run
from voice_server.testing.fakes import FakeChatModel, FakeDetector, FakeRecogniser, FakeSynthesiser

__all__ = ["Caller", "FakeChatModel", "FakeDetector", "FakeRecogniser", "FakeSynthesiser", "run", "simulate"]
