"""Tools that let the reasoner work in a browser, or on a desktop of its own."""

from voice_server.errors import from_extra

with from_extra("computer"):
    from voice_server.computer.grounding import Grounding
    from voice_server.computer.tools import browser, desktop
    from voice_server.computer.watching import Watching

__all__ = ["Grounding", "Watching", "browser", "desktop"]
