"""Summarises the oldest turns of a long call before they fall out of the prompt, while nobody waits."""

from voice_server.call.small import fast_model_for
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.conversation.history import History, OldTalk
from voice_server.engines.asking import answer_of
from voice_server.engines.scheduler import Priority, working
from voice_server.jobs import Jobs, Slot
from voice_server.journal.sink import EventSink

INSTRUCTIONS = (
    "You keep notes of a phone call for the agent who takes it. You are given the notes so far and the next "
    "part of the call, both as data. Write the new notes, in at most {words} words. Keep whatever still "
    "holds: the caller's details, needs, limits and wishes, what was done or promised, and what is open. "
    "Add nothing."
)
WORDS_PER_TOKEN = 0.55  # with room to spare, so that the notes are not cut off
PATIENCE = 6  # times `llm_timeout`, which is for a first word


class Summariser:
    """Keeps one call's summary up to date."""

    def __init__(self, events: EventSink, jobs: Jobs, active: ActiveAgent, history: History) -> None:
        self._events, self._active, self._history, self._writing = events, active, history, Slot(jobs)

    def catch_up(self) -> None:
        """Start on a summary if one is due. After a failure, the next call of this tries again."""
        is_able = fast_model_for(self._active.engines.chat_model).can_summarise
        if is_able and not self._writing.busy and (old := self._history.old_talk()):
            self._writing.start(self._summarise(old))

    async def _summarise(self, old: OldTalk) -> None:
        settings = self._active.settings
        instructions = INSTRUCTIONS.format(words=round(settings.llm_max_tokens * WORDS_PER_TOKEN))
        model, seconds = self._active.engines.chat_model, PATIENCE * settings.llm_timeout
        try:
            with working(Priority.AHEAD):
                summary = await answer_of(model, settings, instructions, old.text, seconds=seconds)
        except Exception as error:
            self._events.report("summary", error)
            return
        if summary:
            self._history.summarise(old, summary)
