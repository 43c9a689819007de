"""Test an agent through the real pipelines, with fake models, on a virtual clock."""

from voice_server.testing.caller import Caller
from voice_server.testing.clock import run
from voice_server.testing.contracts import check_engine
from voice_server.testing.fakes import FakeChatModel, FakeDetector, FakeRecogniser, FakeSynthesiser
from voice_server.testing.live import live
from voice_server.testing.reasoning import FakeReasoner, FakeRouter, use
from voice_server.testing.simulation import simulate
from voice_server.testing.understanding import FakeUnderstanding

__all__ = [
    "Caller",
    "FakeChatModel",
    "FakeDetector",
    "FakeReasoner",
    "FakeRecogniser",
    "FakeRouter",
    "FakeSynthesiser",
    "FakeUnderstanding",
    "check_engine",
    "live",
    "run",
    "simulate",
    "use",
]
