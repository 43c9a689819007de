"""What came of an action, in words for a caller who has dropped or corrected their request."""

from contextlib import suppress

from voice_server.errors import BadRequest
from voice_server.journal.commands import parse_object
from voice_server.languages import Language
from voice_server.store.records import ActionRecord
from voice_server.tools.question import described

LONGEST_ARGUMENTS = 200  # characters of JSON; with more, the action is only named


def words_for(record: ActionRecord, language: Language) -> str:
    arguments = {}
    with suppress(BadRequest):
        arguments = (
            parse_object(record.arguments, "text") if len(record.arguments) < LONGEST_ARGUMENTS else {}
        )
    return described(record.tool, arguments, language)


def outcome_in_words(
    record: ActionRecord, language: Language, *, final: bool, dropped: bool = False, unanswered: bool = False
) -> str:
    """Empty if there is nothing to tell. That a tool has returned does not show that it did what was asked.

    Args:
        final: The tool's result is written for the caller.
        dropped: The caller has cancelled the task, and waits to hear how the action ends.
        unanswered: The tool was stopped at a question of its own, or got no answer to one.
    """
    match record.outcome:
        case "done" if final:
            return f"{language.phrase('has_run', action=words_for(record, language))} {record.result}"
        case "done":
            phrase = "went_through" if record.consent and not unanswered else "has_run"
        case "cancelled" if unanswered:
            phrase = "done_part_stands"
        case "cancelled" | "unknown":
            phrase = "unknown"
        case "failed" if dropped:
            phrase = "unknown"
        case "error" if dropped:
            phrase = "did_not_go_through"
        case _:
            return ""
    return language.phrase(phrase, action=words_for(record, language))
