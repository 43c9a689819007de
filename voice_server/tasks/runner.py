"""Runs tool calls. Each is validated, reviewed, consented to, audited and given a deadline here."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from copy import deepcopy
from functools import partial
from typing import Any

from voice_server.cards import MASK
from voice_server.errors import BadRequest, StoreError
from voice_server.journal.events import Failure, Outcome, ToolEnded, ToolStarted
from voice_server.journal.failures import logged_failure
from voice_server.json_input import parse_object
from voice_server.store.ledger import Ledger
from voice_server.store.records import ActionRecord
from voice_server.tasks.action import Action, outcome_in_words
from voice_server.tasks.result_text import giving_text, message_of, text_of, traceback_of
from voice_server.tasks.review import Reviewer
from voice_server.tasks.task import Task
from voice_server.tasks.tool_scope import ToolScope
from voice_server.tasks.trajectory import TOO_LARGE, clipped
from voice_server.tools.call_control import CallError
from voice_server.tools.question import question_for
from voice_server.tools.threads import ToolThreads
from voice_server.tools.tool import AnyTool, ToolError
from voice_server.tools.wording import Unsayable

log = logging.getLogger("voice_server")
LONGEST_QUESTION = 600  # about 40 seconds of speech
NOTE_CHARACTERS = 400
LONGEST_SAID = 100_000  # characters of a final tool's result
LONGEST_RESULT = 1_000_000  # whatever its `max_result`
QUICKLY_CHECKED = 4000  # characters of arguments; longer ones are checked in a thread
POLL_SECONDS, CONCLUDE_SECONDS = 0.05, 5
WITHDRAWN = "Not run: the request changed."
CONSENTS = ("voice", "button", "terminal")
REFUSALS = {
    "declined": "the caller said no. Do not try it again unless they ask.",
    "expired": "the caller was asked, and did not say yes.",
    "nobody": "it needs consent, and there is nobody to ask.",
}


class _Refused(Exception):
    def __init__(self, outcome: Outcome, reason: str, opening: str = "Not run:") -> None:
        super().__init__(f"{opening} {reason}")
        self.outcome = outcome


class Runner:
    """Runs the actions of all tasks. `make_context` makes the `ctx` for one run of a tool."""

    def __init__(
        self, ledger: Ledger, threads: ToolThreads, make_context: Callable[[Task, ToolScope], object]
    ) -> None:
        self._ledger, self._threads, self._make_context = ledger, threads, make_context
        self._acting: list[Task] = []  # once for each action that has been let through
        self._stopping = self._stopped = False

    def start(
        self, task: Task, action: Action, tool_names: Collection[str], reviewer: Reviewer | None
    ) -> asyncio.Task[None]:
        """Run an action in the background. It is audited even if it is cancelled at once."""

        def audit_if_never_run(run: asyncio.Task[None]) -> None:
            # An asyncio task that is cancelled before its first step never enters its coroutine.
            if run.cancelled() and not action.begun and action.record.ended is None:
                action.record.outcome, action.record.result = "withdrawn", WITHDRAWN
                self._audit_end(task, action.record)

        action.record.started = self._ledger.now()
        run = asyncio.create_task(self.run(task, action, tool_names, reviewer))
        run.add_done_callback(audit_if_never_run)
        return run

    async def run(
        self, task: Task, action: Action, tool_names: Collection[str], reviewer: Reviewer | None
    ) -> None:
        """Run an action, and leave its outcome and result in its record however it ends."""
        record = action.record
        record.started = self._ledger.now()
        try:
            tool, given, keywords = await self._on_arguments(record, partial(_validated, action, tool_names))
            await self._guard(task, record, tool, given, keywords, reviewer)
            is_committed = record.consent or action.is_step or task.parent  # or part of an action in flight
            if self._stopped or (self._stopping and not is_committed):
                await asyncio.Future()  # it stays open in the store, and the next start runs it
            await self._perform(task, action, tool, given, keywords)
        except _Refused as refusal:
            record.outcome, record.result = refusal.outcome, str(refusal)
        except asyncio.CancelledError:
            if not action.begun:
                record.outcome, record.result = "withdrawn", WITHDRAWN
            elif task.cancelled.is_set():  # if not, the server is stopping, and the next finds it running
                record.outcome, record.result = "cancelled", "Given up before it ended."
            raise
        finally:
            _note_outcome(task, action)
            self._audit_end(task, record)
        if action.is_step or task.worded_by == "talker":  # whose history has the call itself
            return
        result = clipped(record.result, NOTE_CHARACTERS)
        task.audience.note(
            f"The tool {record.tool} {clipped(record.arguments, NOTE_CHARACTERS)} gave: {result}"
        )

    async def drain(self) -> None:
        """Wait until no action is under way, and let no new one begin. Their tasks get a moment to end."""
        self._stopping = True
        while acting := set(self._acting):
            while self._acting:
                await asyncio.sleep(POLL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(CONCLUDE_SECONDS):
                    for task in acting:
                        await task.ended.wait()
        self._stopped = True

    def _audit_end(self, task: Task, record: ActionRecord) -> None:
        record.ended = None if record.outcome == "running" else self._ledger.now()
        self._ledger.audit(record)
        task.audience.record(ToolEnded(task.id, record.id, record.tool, record.outcome))

    async def _perform(
        self, task: Task, action: Action, tool: AnyTool, given: dict[str, Any], keywords: dict[str, Any]
    ) -> None:
        record = action.record
        self._acting.append(task)
        task.running.append(action)
        try:
            await self._write_ahead(task, record)
            if task.cancelled.is_set():  # and the caller has been told that it is stopped
                raise _Refused("withdrawn", "the task was cancelled.")
            action.begun = True
            task.audience.record(ToolStarted(task.id, record.id, tool.name, given, tool.show_arguments))
            record.outcome, record.result = await self._call(task, action, tool, keywords)
        finally:
            self._acting.remove(task)
            task.running.remove(action)

    async def _guard(
        self,
        task: Task,
        record: ActionRecord,
        tool: AnyTool,
        given: dict[str, Any],
        keywords: dict[str, Any],
        reviewer: Reviewer | None,
    ) -> None:
        """Raise `_Refused` unless the action passes the risk review and gets any consent that it needs."""
        record.review = await reviewer.review(tool.name, given) if reviewer else None
        if record.review and record.review["outcome"] != "allow":
            raise _Refused("denied", f"a safety review denied it. {record.review['rationale']}")
        try:
            if (confirm := await self._confirm_of(task, tool, keywords)) is False:
                return
            if callable(tool.confirm) and isinstance(confirm, str):
                record.question = text_of(confirm, LONGEST_QUESTION, task.scrub)
            else:
                parts = tool.name, confirm, keywords, task.language, tool.arguments.schema
                record.question = await self._on_arguments(record, partial(question_for, *parts))
        except ToolError as error:
            raise _Refused("error", await self._message_of(error, task, tool), opening="Error:") from None
        except Unsayable as cause:
            raise _Refused("invalid", f"it cannot be read out for consent: {cause}.") from None
        except Exception as error:
            await self._log(tool, "could not make its question", error, task)
            raise _Refused("failed", "its question for the caller cannot be made.") from None
        if len(record.question) > LONGEST_QUESTION:
            raise _Refused("invalid", "its arguments are too long to read out to the caller for consent.")
        record.consent = await task.audience.consent(task, record.question)
        if record.consent not in CONSENTS:
            raise _Refused("declined", REFUSALS.get(record.consent, "there was no consent."))

    async def _confirm_of(self, task: Task, tool: AnyTool, keywords: dict[str, Any]) -> str | bool:
        """Return a tool's `confirm` or, if that is a function, what it gives for these arguments."""
        if not callable(function := tool.confirm):
            return function
        async with asyncio.timeout(tool.timeout) as deadline:
            with closing(ToolScope(deadline)) as scope:
                # Copies, so that the tool gets the very arguments that were asked about.
                offered = deepcopy(keywords) | {tool.confirms_context: self._make_context(task, scope)}
                wanted = {
                    name: offered[name] for name in inspect.signature(function).parameters if name in offered
                }
                given = await self._call_for(tool.name, partial(function, **wanted))
        if isinstance(given, bool) or (isinstance(given, str) and given.strip()):
            return given
        raise TypeError(f"confirm must return a question, True or False, not {type(given).__name__}")

    async def _write_ahead(self, task: Task, record: ActionRecord) -> None:
        """Store the action as running before it runs, so that a restart never runs it again."""
        try:
            await self._ledger.audit(record)
        except StoreError as error:
            task.audience.record(logged_failure("store", error))
            raise _Refused("failed", "it could not be written to the audit log.") from None

    async def _call(
        self, task: Task, action: Action, tool: AnyTool, keywords: dict[str, Any]
    ) -> tuple[Outcome, str]:
        """Call the tool under its deadline, and return the outcome and the text for the model."""
        deadline = asyncio.timeout(tool.timeout)
        try:
            async with deadline:
                with closing(ToolScope(deadline)) as scope:
                    context = self._make_context(task, scope)
                    if name := tool.arguments.context_name:
                        keywords = keywords | {name: context}
                    function = giving_text(partial(tool.function, **keywords), _limit_of(tool), task.scrub)
                    try:
                        return "done", await self._call_for(tool.name, function)
                    except asyncio.CancelledError:
                        action.stopped_at_question = scope.was_waiting
                        raise
        except (ToolError, CallError) as error:
            return "error", f"Error: {await self._message_of(error, task, tool)}"
        except (Exception, asyncio.CancelledError) as error:
            if (
                isinstance(error, asyncio.CancelledError)
                and (current := asyncio.current_task())
                and current.cancelling()
            ):
                raise
            if deadline.expired():
                cause = f"took more than {tool.timeout:g} s"
                log.warning("The tool %s %s.", tool.name, cause)
                task.audience.record(Failure(f"tool {tool.name}", f"It {cause}."))
                return "unknown", f"Error: it {cause}, and may or may not have had its effect."
            await self._log(tool, "failed", error, task)
            # An exception's text may hold anything, and the model may read out what it is given.
            task.audience.record(Failure(f"tool {tool.name}", f"It raised {type(error).__name__}."))
            return "failed", f"Error: it raised {type(error).__name__}."

    async def _message_of(self, error: Exception, task: Task, tool: AnyTool) -> str:
        message = partial(message_of, error, _limit_of(tool), task.scrub)
        return await self._call_for(tool.name, message) or "(empty)"

    async def _log(self, tool: AnyTool, failure: str, error: BaseException, task: Task) -> None:
        told = await self._call_for(tool.name, partial(traceback_of, error, task.scrub))
        log.warning("The tool %s %s.", tool.name, failure, extra={"traceback": told})

    async def _on_arguments(self, record: ActionRecord, work: Callable[[], Any]) -> Any:
        """Do work that grows with a call's arguments. Short ones stay on the loop, and so in their order."""
        return work() if len(record.arguments) <= QUICKLY_CHECKED else await self._call_for(record.tool, work)

    async def _call_for(self, tool_name: str, function: Callable[[], Any]) -> Any:
        """Call a function of a tool's, or one that runs its code, away from the loop."""
        is_async = inspect.iscoroutinefunction(function)
        return await self._threads.call(function, is_async=is_async, name=f"The tool {tool_name}")


def _note_outcome(task: Task, action: Action) -> None:
    """Note what an action has changed, so that the caller hears it even if they drop or correct the task."""
    if not action.changes or action.is_step:
        return
    dropped, unanswered = task.cancelled.is_set(), action.stopped_at_question or task.left_unanswered
    action.in_words = outcome_in_words(
        action.record, task.language, final=action.final, dropped=dropped, unanswered=unanswered
    )
    task.note_outcome(action.in_words)
    if action.overtaken and not action.record.consent and not dropped:  # the model may never learn of it
        task.add_to_result(action.in_words)


def _validated(action: Action, tool_names: Collection[str]) -> tuple[AnyTool, dict[str, Any], dict[str, Any]]:
    """Return an action's tool, its arguments as given, and the keywords to call the tool with."""
    record = action.record
    if not (tool := action.tool):
        known = ", ".join(tool_names)
        raise _Refused("invalid", f"there is no tool {record.tool[:64]!r}. There are: {known}.")
    if record.arguments == TOO_LARGE:
        raise _Refused("invalid", f"its arguments are too long {TOO_LARGE}.")
    try:
        given = parse_object(record.arguments.strip() or "{}", "text of the arguments")
        if MASK in record.arguments:
            raise ToolError("card numbers are not stored, so the caller must give it again.")
        return tool, given, tool.arguments.check(given)
    except (BadRequest, ToolError) as error:
        raise _Refused("invalid", clipped(str(error), NOTE_CHARACTERS)) from None
    except Exception as error:  # an author's validator may raise anything
        log.warning("The arguments of the tool %s cannot be checked: %r", tool.name, error)
        raise _Refused("invalid", f"checking its arguments raised {type(error).__name__}.") from None


def _limit_of(tool: AnyTool) -> int:
    return min(max(int(tool.max_result), LONGEST_SAID * tool.final), LONGEST_RESULT)
