"""The one way that a tool is ever run: checked, reviewed, consented to, audited, bounded."""

import asyncio
import inspect
import json
import logging
import traceback
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from voice_server.cards import MASK
from voice_server.engines.protocols import ToolCall
from voice_server.errors import BadRequest, StoreError
from voice_server.journal.commands import parse_object
from voice_server.journal.events import Failure, Outcome, ToolEnded, ToolStarted
from voice_server.journal.failures import logged_failure
from voice_server.store.ledger import Ledger
from voice_server.store.records import ActionRecord
from voice_server.tasks.context import Context, Services
from voice_server.tasks.outcomes import outcome_in_words
from voice_server.tasks.review import Reviewer
from voice_server.tasks.task import Task
from voice_server.tasks.trajectory import clipped
from voice_server.tools.call_control import CallError
from voice_server.tools.question import question_for
from voice_server.tools.threads import ToolThreads
from voice_server.tools.tool import AnyTool, Driver, ToolError
from voice_server.tools.wording import Unsayable

log = logging.getLogger("voice_server")
LONGEST_QUESTION = 600  # about 40 seconds of speech
NOTE_CHARACTERS = 400
LONGEST_SAID = 100_000  # characters of a final tool's result
CONSENTS = ("voice", "button", "terminal")
REFUSALS = {
    "declined": "the caller said no. Do not try it again unless they ask.",
    "expired": "the caller was asked, and did not say yes.",
    "nobody": "it needs consent, and there is nobody to ask.",
}


@dataclass
class Action:
    """One tool call on its way through the runner."""

    call: ToolCall
    record: ActionRecord
    begun: bool = False  # from here on, the world may have changed
    drives: bool = False  # its tool is a driver, which reads the request anew each time
    inner: bool = False  # one step of a driver, which does its own telling
    must_finish: bool = False  # it cannot be stopped, or the caller has agreed to it
    changes: bool = False  # it may change something, so the caller must hear of it even if they drop the task
    overtaken: bool = False  # the request was corrected while it ran
    stopped_at_question: bool = False
    in_words: str = ""  # its outcome, if the caller may have to be told


class _Refused(Exception):
    def __init__(self, outcome: Outcome, reason: str) -> None:
        super().__init__(f"Not run: {reason}")
        self.outcome = outcome


class Runner:
    def __init__(self, ledger: Ledger, threads: ToolThreads, services: Services) -> None:
        self._ledger, self._threads, self._services = ledger, threads, services
        self.acting: list[Task] = []  # once for each action that has been let through
        self.stopping = self.stopped = False

    async def run(
        self, task: Task, action: Action, tools: Mapping[str, AnyTool], reviewer: Reviewer | None
    ) -> None:
        """Leaves the outcome and the result in the action's record, however it ends."""
        record = action.record
        record.started = self._ledger.now()
        try:
            tool, given, keywords = _understood(action.call, tools)
            action.drives = isinstance(tool, Driver)
            await self._guard(task, record, tool, given, keywords, reviewer)
            is_committed = record.consent or action.inner or task.parent  # or part of an action in flight
            if self.stopped or (self.stopping and not is_committed):
                await asyncio.Future()  # it stays open in the store, and the next start runs it
            await self._perform(task, action, tool, given, keywords)
        except _Refused as refusal:
            record.outcome, record.result = refusal.outcome, str(refusal)
        except asyncio.CancelledError:
            if not action.begun:
                record.outcome, record.result = "withdrawn", "Not run: the request changed."
            elif task.cancelled.is_set():  # if not, the server is stopping, and the next finds it running
                record.outcome, record.result = "cancelled", "Given up before it ended."
            raise
        finally:
            if action.begun:
                _own_up(task, action, tools[record.tool])
            record.ended = None if record.outcome == "running" else self._ledger.now()
            written = self._ledger.audit(record)
            written.add_done_callback(_log_failure)
            task.audience.record(ToolEnded(task.id, record.id, record.tool, record.outcome))
        if action.inner:
            return
        result = clipped(record.result, NOTE_CHARACTERS)
        task.audience.note(
            f"The tool {record.tool} {clipped(record.arguments, NOTE_CHARACTERS)} gave: {result}"
        )

    async def _perform(
        self, task: Task, action: Action, tool: AnyTool, given: dict[str, Any], keywords: dict[str, Any]
    ) -> None:
        record = action.record
        self.acting.append(task)
        try:
            await self._write_ahead(task, record)
            if task.cancelled.is_set():  # and the caller has been told that it is stopped
                raise _Refused("withdrawn", "the task was cancelled.")
            action.begun = True
            action.changes = bool(record.consent) or not (tool.read_only or action.drives)
            is_sync = not inspect.iscoroutinefunction(tool.function)
            action.must_finish = bool(record.consent) or (action.changes and is_sync)
            if action.must_finish:
                task.unstoppable.add(record.id)
            task.audience.record(ToolStarted(task.id, record.id, tool.name, given))
            record.outcome, result = await self._call(task, action, tool, keywords)
            record.result = task.scrub(result)
        finally:
            self.acting.remove(task)
            task.unstoppable.discard(record.id)

    async def _guard(
        self,
        task: Task,
        record: ActionRecord,
        tool: AnyTool,
        given: dict[str, Any],
        keywords: dict[str, Any],
        reviewer: Reviewer | None,
    ) -> None:
        record.review = await reviewer.review(tool.name, given) if reviewer else None
        if record.review and record.review["outcome"] != "allow":
            raise _Refused("denied", f"a safety review denied it. {record.review['rationale']}")
        if not tool.confirm:
            return
        try:
            record.question = question_for(
                tool.name, tool.confirm, keywords, task.language, tool.arguments.schema
            )
        except Unsayable as cause:
            raise _Refused("invalid", f"it cannot be read out for consent: {cause}.") from None
        except Exception as error:
            log.warning("The question of the tool %s cannot be made: %r", tool.name, error)
            raise _Refused("failed", "its question for the caller cannot be made.") from None
        if len(record.question) > LONGEST_QUESTION:
            raise _Refused("invalid", "its arguments are too long to read out to the caller for consent.")
        record.consent = await task.audience.consent(task, record.question)
        if record.consent not in CONSENTS:
            raise _Refused("declined", REFUSALS.get(record.consent, "there was no consent."))

    async def _write_ahead(self, task: Task, record: ActionRecord) -> None:
        """What is on disk as running is never run again, so it must be there first."""
        try:
            await self._ledger.audit(record)
        except StoreError as error:
            task.audience.record(logged_failure("store", error))
            raise _Refused("failed", "it could not be written to the audit log.") from None

    async def _call(
        self, task: Task, action: Action, tool: AnyTool, keywords: dict[str, Any]
    ) -> tuple[Outcome, str]:
        deadline = asyncio.timeout(tool.timeout)
        limit = max(tool.max_result, LONGEST_SAID) if tool.final else tool.max_result
        try:
            async with deadline:
                with closing(Context(task, self._services, deadline)) as context:
                    if name := tool.arguments.context_name:
                        keywords = keywords | {name: context}
                    function = partial(tool.function, **keywords)
                    try:
                        value = await self._threads.call(
                            function, is_async=inspect.iscoroutinefunction(tool.function)
                        )
                    except asyncio.CancelledError:
                        action.stopped_at_question = context.was_waiting
                        raise
                    # A large result is slow to turn into text, so that is done off the loop too.
                    return "done", await self._threads.call(partial(_text, value, limit), is_async=False)
        except (ToolError, CallError) as error:
            return "error", f"Error: {_text(str(error), limit)}"
        except (Exception, asyncio.CancelledError) as error:
            if (
                isinstance(error, asyncio.CancelledError)
                and (current := asyncio.current_task())
                and current.cancelling()
            ):
                raise
            told = "" if deadline.expired() else task.scrub(traceback.format_exc())
            log.warning("The tool %s failed.", tool.name, extra={"traceback": told})
            # An exception's text may hold anything, and the model may read out what it is given.
            cause = (
                f"took more than {tool.timeout:g} s"
                if deadline.expired()
                else f"raised {type(error).__name__}"
            )
            task.audience.record(Failure(f"tool {tool.name}", f"It {cause}."))
            if deadline.expired():
                return "unknown", f"Error: it {cause}, and may or may not have had its effect."
            return "failed", f"Error: it {cause}."


def _own_up(task: Task, action: Action, tool: AnyTool) -> None:
    """Sees to it that a caller who drops or corrects a request hears what was done all the same."""
    if not action.changes or action.inner:
        return
    dropped, unanswered = task.cancelled.is_set(), action.stopped_at_question or task.left_unanswered
    action.in_words = outcome_in_words(
        action.record, task.language, final=tool.final, dropped=dropped, unanswered=unanswered
    )
    task.note_outcome(action.in_words)
    if action.overtaken and not action.record.consent and not dropped:  # the model may never learn of it
        task.add_to_result(action.in_words)


def _understood(
    call: ToolCall, tools: Mapping[str, AnyTool]
) -> tuple[AnyTool, dict[str, Any], dict[str, Any]]:
    if not (tool := tools.get(call.name)):
        raise _Refused("invalid", f"there is no tool {call.name[:64]!r}. There are: {', '.join(tools)}.")
    try:
        given = parse_object(call.arguments.strip() or "{}", "text of the arguments")
        if MASK in call.arguments:
            raise ToolError("card numbers are not stored, so the caller must give it again.")
        return tool, given, tool.arguments.check(given)
    except (BadRequest, ToolError) as error:
        raise _Refused("invalid", clipped(str(error), NOTE_CHARACTERS)) from None
    except Exception as error:  # an author's validator may raise anything
        log.warning("The arguments of the tool %s cannot be checked: %r", tool.name, error)
        raise _Refused("invalid", f"checking its arguments raised {type(error).__name__}.") from None


def _text(value: object, limit: int) -> str:
    if not isinstance(value, str):
        plain = to_jsonable_python(value, fallback=str, bytes_mode="base64")
        value = "Done." if value is None else json.dumps(plain, ensure_ascii=False)
    return clipped(value, int(limit)).encode(errors="replace").decode() or "(empty)"


def _log_failure(written: asyncio.Future[None]) -> None:
    if not written.cancelled() and (error := written.exception()):
        log.warning("An action's outcome is missing from the audit log. %s", error)
