"""Fixed replies to the turns that no tool and no fact serves."""

from collections.abc import Sequence

from voice_server.documents.passages import sentences_of
from voice_server.engines.protocols import ToolSpec
from voice_server.languages import language_of
from voice_server.understanding.queries import Reading, in_words

COURTESY, BUSINESS = 0.8, 0.6  # the least chances on which to act
COURTESIES = {
    "hello": "Hello. How can I help?",
    "thanks": "You're welcome.",
    "bye": "Thank you for calling. Goodbye.",
    "okay": "Is there anything else I can help with?",
    "wait": "Take your time.",
}
CANNOT = "I'm sorry, I can't do that from here."
ABILITIES = "I can help with these: {tools}."
MOST_NAMED, MOST_REPEATED = 8, 3  # tools; sentences


def is_courtesy(act: Reading) -> bool:
    """Return whether a turn surely asks for neither a tool nor a fact."""
    return act.chance(*COURTESIES, "repeat", "abilities") >= COURTESY


def fixed_reply(
    act: Reading, tools: Sequence[ToolSpec], last_words: str, *, is_business: bool, is_busy: bool
) -> str | None:
    """Return the reply to a turn, or None if it is small talk for the chat model.

    An agent with neither tools nor documents is no business, and its model may talk about the world.
    """
    english, asks = (
        language_of("en"),
        act.chance("question", "general") if is_business else act.chance("question"),
    )
    wants = act.chance("request", "steps", "person")
    if asks + wants >= BUSINESS:
        return english.phrase("do_not_know") if asks > wants else CANNOT
    match act.label:
        case "repeat" if last_words:
            return " ".join(sentences_of(last_words)[-MOST_REPEATED:])
        case "abilities" if tools:
            return ABILITIES.format(tools=", ".join(in_words(tool.name) for tool in tools[:MOST_NAMED]))
        case "okay" if is_busy:
            return english.phrase("approved")
    return COURTESIES.get(act.label) if is_business else None
