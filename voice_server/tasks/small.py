"""All that a task does differently when its reasoner is `small`.

A fallback can change `small` in the middle of a call, so choose a strategy for each step and do not keep it.
"""

from collections.abc import Callable, Sequence
from itertools import chain, takewhile

from voice_server.engines.protocols import Entry
from voice_server.languages import Language
from voice_server.tasks import prompts
from voice_server.tasks.action import FAILURE_PHRASES, Action, Ending, refusal_in_words, words_for
from voice_server.tasks.trajectory import event, tokens_in

BACKGROUND_TOKENS = 450


class Strategy:
    """How a capable reasoner is prompted, and how far it is trusted."""

    may_advise = True  # under the `advise` arrangement, it can give the chat model hints
    is_told_the_time = True
    may_repeat_calls = True  # a call that has ended runs again if it is asked for again
    rewords_drivers = True  # it reads a driver's result, and may go on with other tools

    def system_prompt(self, instructions: str) -> str:
        return f"{instructions}\n\n{prompts.REASONER}"

    def background(
        self, conversation: Callable[[], list[Entry]], earlier_tasks: Sequence[Sequence[Entry]]
    ) -> list[Entry]:
        """Return the messages that come before a new task's request."""
        return conversation()

    def to_follow(self, turn: str, reply: str) -> list[Entry]:
        """Return the messages of a quiet task, which checks a turn that the chat model has answered."""
        return [event(turn), {"role": "assistant", "content": reply}, event(prompts.FOLLOWING)]

    def visible(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """Return those of a task's messages that go into the prompt."""
        return entries

    def has_nothing_to_add(self, answer: str) -> bool:
        """Return whether the answer of a quiet task should go unsaid."""
        return bool(prompts.NOTHING_TO_ADD.fullmatch(answer))

    def failure(self, actions: Sequence[Action], language: Language) -> Ending | None:
        """Return how a task ends after these actions, or None to let the model decide."""
        if len(actions) == 1 and actions[0].record.outcome == "declined":
            return _declined(actions[0], language)
        return None


class SmallStrategy(Strategy):
    """The strategy for a model that reads slowly, is easily misled, and glosses over failures."""

    may_advise = False
    is_told_the_time = False  # it takes many seconds to read a prompt anew, so its own changes only daily
    may_repeat_calls = False  # it overlooks that it has the result already
    rewords_drivers = False

    def system_prompt(self, instructions: str) -> str:
        """Add no rules, since its engine has its own, in the few words that it can afford."""
        return instructions

    def background(
        self, conversation: Callable[[], list[Entry]], earlier_tasks: Sequence[Sequence[Entry]]
    ) -> list[Entry]:
        """Return the latest tasks, which are in its cache. Chat would teach it to answer without tools."""
        return list(chain(*latest_of(earlier_tasks)))

    def to_follow(self, turn: str, reply: str) -> list[Entry]:
        """Return the turn alone, so that it only looks for work that was missed."""
        return [event(turn)]

    def visible(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """Leave out false starts, and the steps before a correction. Both would lead it astray."""
        dropped = {entry.get("tool_call_id") for entry in entries if entry.get("aside")}
        kept: list[Entry] = []
        for entry in entries:
            if entry.get("corrects"):
                steps = list(
                    takewhile(lambda each: each["role"] != "assistant" or "tool_calls" in each, kept[::-1])
                )
                kept[len(kept) - len(steps) :] = [each for each in steps[::-1] if each["role"] == "user"]
            if "tool_calls" in entry:
                calls = [call for call in entry["tool_calls"] if call["id"] not in dropped]
                kept += [entry | {"tool_calls": calls}] if calls else []
            elif not entry.get("aside"):
                kept.append(entry)
        return kept

    def has_nothing_to_add(self, answer: str) -> bool:
        """Return True: with no tool's result behind it, its word corrects nothing."""
        return True

    def failure(self, actions: Sequence[Action], language: Language) -> Ending | None:
        """End the task in fixed words at the first action that was declined or failed."""
        for action in actions:
            if action.record.outcome == "declined":
                return _declined(action, language)
            if phrase := FAILURE_PHRASES.get(action.record.outcome):
                return "failed", language.phrase(phrase, action=words_for(action.record, language))
        return None


_CAPABLE, _SMALL = Strategy(), SmallStrategy()


def strategy_for(*, small: bool) -> Strategy:
    return _SMALL if small else _CAPABLE


def latest_of(tasks: Sequence[Sequence[Entry]]) -> list[Sequence[Entry]]:
    """Return the messages of the tasks that a small model is shown. They start again when too long."""
    kept: list[Sequence[Entry]] = []
    for entries in tasks:
        kept.append(entries)
        if tokens_in(*chain(*kept)) > BACKGROUND_TOKENS:
            del kept[:-1]
    return kept


def _declined(action: Action, language: Language) -> Ending:
    return "declined", refusal_in_words(action.record, words_for(action.record, language), language)
