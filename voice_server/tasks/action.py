"""A tool call's state on its way through the runner, and its outcome in words for the caller."""

import inspect
import json
import re
from contextlib import suppress
from dataclasses import dataclass

from voice_server.engines.protocols import ToolCall
from voice_server.errors import BadRequest
from voice_server.journal.events import TaskStatus
from voice_server.json_input import parse_object
from voice_server.languages import Language
from voice_server.store.records import ActionRecord
from voice_server.tools.question import described
from voice_server.tools.tool import AnyTool, Driver
from voice_server.tools.wording import Unsayable, worded

Ending = tuple[TaskStatus, str]  # a task's last status, and its result
LONGEST_ARGUMENTS = 200  # characters of JSON; with more, the action is only named
LONGEST_PLAIN_RESULT, MOST_FIELDS = 400, 6
FAILURE_PHRASES = {"denied": "denied", "failed": "tool_failed", "unknown": "unknown"}  # by outcome


@dataclass(eq=False)
class Action:
    """One tool call of a task. Its `record` is its row in the audit log."""

    record: ActionRecord
    tool: AnyTool | None  # None if the model named a tool that does not exist
    is_step: bool = False  # of a driver, which reports its steps to the caller itself
    begun: bool = False  # the tool has been called, so the world may have changed
    overtaken: bool = False  # the request was corrected while it ran
    is_kept: bool = False  # its turn was reopened, and may well ask for it again
    stopped_at_question: bool = False
    in_words: str = ""  # its outcome, if the caller may have to be told

    @classmethod
    def of(cls, task_id: str, call: ToolCall, tool: AnyTool | None, *, is_step: bool = False) -> "Action":
        return cls(ActionRecord(task_id, call.id, call.name, call.arguments), tool, is_step)

    @property
    def drives(self) -> bool:
        """Whether its tool is a driver, which reads the request anew each time that it runs."""
        return isinstance(self.tool, Driver)

    @property
    def final(self) -> bool:
        """Whether its result is written for the caller, and ends the task."""
        return bool(self.tool and self.tool.final)

    @property
    def changes(self) -> bool:
        """Whether it may have changed something, which the caller must hear even if they drop the task."""
        if not (self.begun and self.tool):
            return False
        return bool(self.record.consent) or not (self.tool.read_only or self.drives)

    @property
    def must_finish(self) -> bool:
        """Whether it runs to its end: it is agreed to or kept, or it is making changes in a thread."""
        if not (self.changes and self.tool):
            return False
        is_async = inspect.iscoroutinefunction(self.tool.function)
        return bool(self.record.consent) or self.is_kept or not is_async


def words_for(record: ActionRecord, language: Language) -> str:
    """Return an action's name and arguments as a phrase to say."""
    arguments = {}
    with suppress(BadRequest):
        arguments = (
            parse_object(record.arguments, "text") if len(record.arguments) < LONGEST_ARGUMENTS else {}
        )
    return described(record.tool, arguments, language)


def result_in_words(record: ActionRecord, language: Language, *, at_any_length: bool) -> str:
    """Return an action's result as it can be said with no model's help, or nothing if it is too involved.

    With `at_any_length` there are always words, although they may say no more than that the action has run.
    """
    action, text = words_for(record, language), record.result.removeprefix("Error: ")
    if record.outcome not in ("done", "error"):
        return language.phrase(FAILURE_PHRASES.get(record.outcome, "tool_failed"), action=action)
    if len(text) <= LONGEST_PLAIN_RESULT:
        if not re.search(r"[{}\[\]\n]|^[^\w$£€]", text):
            return text if text.endswith((".", "!", "?", "。")) else f"{text}."
        with suppress(ValueError, Unsayable):
            fields = json.loads(text)
            is_flat = isinstance(fields, dict) and not any(
                isinstance(each, dict | list) for each in fields.values()
            )
            if is_flat and 0 < len(fields) <= MOST_FIELDS:
                return f"{worded(fields, language)}."
    phrase = "has_run" if record.outcome == "done" else "did_not_go_through"
    return language.phrase(phrase, action=action) if at_any_length else ""


def refusal_in_words(record: ActionRecord, action: str, language: Language) -> str:
    """Return a sentence that says why `action` got no consent."""
    return language.phrase("nobody_to_ask" if record.consent == "nobody" else "no_consent", action=action)


def outcome_in_words(
    record: ActionRecord, language: Language, *, final: bool, dropped: bool = False, unanswered: bool = False
) -> str:
    """Return what came of an action, for a caller who has dropped or corrected their request.

    The text is empty if there is nothing to tell. A tool that has returned may not have done what was asked,
    so only one that was agreed to is said to have gone through.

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
