"""The manual agrees with the code, and its links lead somewhere."""

import re
from pathlib import Path

from voice_server.floor.state import State
from voice_server.journal import asking, steering  # noqa: F401
from voice_server.journal.events import Event
from voice_server.settings import Settings

DOCS = Path(__file__).parents[1] / "docs"


def test_every_setting_is_described_as_in_the_help():
    rows = dict(re.findall(r"^\| `(\w+)` \|.*\| (.+) \|$", (DOCS / "settings.md").read_text(), re.MULTILINE))
    assert rows == {name: field.description for name, field in Settings.model_fields.items()}


def test_every_event_is_named():
    page = (DOCS / "http.md").read_text()
    assert [event.type for event in Event.__subclasses__() if f"`{event.type}`" not in page] == []


def test_every_state_is_in_the_diagram():
    assert set(re.findall(r"--> (\w+)", (DOCS / "turn-taking.md").read_text())) == set(State)


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`(\w+/\w+\.py)`", (DOCS / "architecture.md").read_text())
    assert named and [name for name in named if not (DOCS.parent / "voice_server" / name).exists()] == []


def test_links_between_the_pages_lead_somewhere():
    broken = []
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor and target.exists() else []
            anchors = {re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings}
            broken += [(page.name, path, anchor)] * (not target.exists() or anchor not in {"", *anchors})
    assert broken == []
