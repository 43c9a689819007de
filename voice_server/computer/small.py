"""All that differs for a small reasoner, such as the embedded one.

It reads about 30 tokens a second, cannot plan and cannot see. So the embedder narrows each page to a few
candidates, and the model answers one short question about them.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from voice_server.computer.capable import CapablePlanner
from voice_server.computer.planner import Ask, GiveUp, Move, Planner, RunOptions
from voice_server.computer.run_log import RunLog
from voice_server.computer.screen import Broken
from voice_server.computer.small_planner.forms import plan_login
from voice_server.computer.small_planner.lookup import Lookup
from voice_server.computer.small_planner.request import Request
from voice_server.computer.small_planner.transaction import Transaction
from voice_server.tasks.driver_context import DriverContext

JUDGING_TOKENS = 400
# The model itself tells a question from an order no better than chance.
QUESTION = re.compile(r"^\W*(what|which|who|whose|when|where|why|how|is|are|does|do|did|was|tell me)\b")
ORDER = re.compile(
    r"(^|[.,?!] |\b(and|then|please|you|i|to) )(book|buy|order|pay|send|add|create|delete|remove|cancel|"
    r"change|set|rename|update|subscribe|unsubscribe|sign|register|reserve|renew|submit|fill|report|"
    r"request|apply|make|leave|post|write|put|turn|switch|download|donate|join|enrol|enter|message|contact|"
    r"rate|vote|save|click)\b"
)


def choose_planner(
    driver: DriverContext, options: RunOptions, avoided: Sequence[str]
) -> tuple[RunOptions, Planner]:
    """Return the options and the planner for one run, to suit the reasoner that is now in use.

    `avoided` names the elements with which earlier attempts began. Raise `Broken` if the surface needs
    vision and the reasoner is small.
    """
    if not driver.small:
        return options, CapablePlanner(driver, options)
    if options.needs_vision:
        raise Broken("A desktop needs a reasoner that can see.")
    text_only = replace(options, vision=False, grounding=None, code=False)
    return text_only, SmallPlanner(driver, options.secret_store.names, avoided)


def judging_tokens(driver: DriverContext) -> int:
    """Return how many tokens the reasoner may be given to read when it compares attempts."""
    return JUDGING_TOKENS if driver.small else driver.context_tokens


class SmallPlanner(Planner):
    """A planner that logs in if it can, and then treats the request as a `Lookup` or a `Transaction`.

    It starts that strategy again whenever the caller says more.
    """

    def __init__(self, driver: DriverContext, secrets: Sequence[str], avoided: Sequence[str]) -> None:
        self._driver, self._secrets, self._avoided = driver, secrets, avoided
        self._strategy: Lookup | Transaction | None = None
        self._request: Request | None = None
        self._questions: list[str] = []  # asked of the caller
        self._logged_in = False

    async def decide(self, log: RunLog) -> Move:
        if log.screen.trouble and not log.screen.items and not log.done:
            return GiveUp(log.screen.trouble)
        if not self._logged_in and (plan := plan_login(log.screen, self._secrets)):
            self._logged_in = True
            return plan
        request = await self._current_request(log.said)
        if not self._strategy or self._strategy.request is not request:
            first = log.said[0].lower()
            kind = Transaction if ORDER.search(first) and not QUESTION.match(first) else Lookup
            start = self._strategy.start if self._strategy else log.screen.url
            self._strategy = kind(self._driver, request, start, self._avoided)
        move = await self._strategy.next_move(log)
        if isinstance(move, Ask):
            self._questions.append(move.question)
        return move

    async def _current_request(self, said: Sequence[str]) -> Request:
        self._request = self._request or Request.first(said[0], await self._driver.embedder())
        for text in said[self._request.utterances :]:
            is_answer = text.startswith(tuple(self._questions))
            self._request = (
                self._request.extended(text)
                if is_answer
                else await self._request.corrected(text, self._driver)
            )
        return self._request
