"""What becomes of a prompt's pictures when a model cannot take them."""

from collections.abc import Sequence

from voice_server.engines.entries import with_picture_parts, words_of
from voice_server.engines.protocols import Entry
from voice_server.engines.tokens import count_pictures
from voice_server.errors import BadRequest, ProviderError

UNSEEN = "(There is a picture here, but you cannot see it.)"


class CannotSee(ProviderError, BadRequest):
    """A model that takes only text was sent a picture. It names no provider, so a caller may be shown it."""

    def __init__(self, role: str = "chat model") -> None:
        super().__init__(f"The {role} cannot see images.", "request")


def without_pictures(entries: Sequence[Entry], *, keep: int = 0) -> list[Entry]:
    """Return a prompt with a note in the place of each picture, but for the `keep` newest."""
    unwanted = sum(map(count_pictures, entries)) - keep
    shown = []
    for entry in entries:
        if unwanted > 0 and count_pictures(entry):
            entry, parts = with_picture_parts(entry), []
            for part in entry["content"]:
                is_dropped = "image_url" in part and unwanted > 0
                parts.append({"type": "text", "text": UNSEEN} if is_dropped else part)
                unwanted -= is_dropped
            entry = entry | {"content": parts}
            if not count_pictures(entry):  # a model for text may refuse any list
                entry["content"] = words_of(entry).strip()
        shown.append(entry)
    return shown
