"""The language that a call is heard in, and the language and the voice that it is spoken in."""

from typing import TYPE_CHECKING

from voice_server.agent import Agent
from voice_server.audio.frames import CALLER_RATE, Samples
from voice_server.engines.engines import Engines
from voice_server.errors import NoVoice
from voice_server.journal.events import LanguageDetected
from voice_server.languages import AUTO, Language, language_of
from voice_server.settings import Settings

if TYPE_CHECKING:
    from voice_server.call.call import Call

ENOUGH_SECONDS, MOST_SECONDS = 1.5, 8  # of speech, to tell a language by
SURE = 0.7


class Tongue:
    """The two languages differ only when `auto` has found one that no voice speaks."""

    def __init__(self, call: "Call") -> None:
        self._call = call
        self._detected: Language | None = None

    def take_agent(self, agent: Agent) -> None:
        self._is_auto = agent.language.lower() == AUTO
        self.heard = self.spoken = language_of(agent.language)
        self.voice = voice_of(agent, self._call.engines, self._call.settings)
        if self._is_auto and self._detected:
            self._switch_to(self._detected)

    @property
    def undecided(self) -> bool:
        return self._is_auto and not self._detected

    @property
    def apology(self) -> str:
        return self._call.settings.apology or self.spoken.phrase("apology")

    async def detect(self, speech: Samples) -> bool:
        """Whether the language has changed. It is settled once, so nothing can flip it later."""
        if not self.undecided or len(speech) < ENOUGH_SECONDS * CALLER_RATE:
            return False
        found = await self._call.engines.recogniser.identify(speech[-MOST_SECONDS * CALLER_RATE :])
        if not found or found[1] < SURE or not self.undecided:
            return False
        before, self._detected = self.heard, language_of(found[0])
        self._call.journal.record(LanguageDetected(self._detected.code))
        self._switch_to(self._detected)
        self._call.refresh_instructions()
        return self.heard is not before

    def _switch_to(self, language: Language) -> None:
        call, self.heard = self._call, language
        try:
            self.voice, self.spoken = call.engines.synthesiser.voice_for(language.code, self.voice), language
        except NoVoice as error:
            if not call.agent.floor_policy:  # which may well speak another language than it hears
                call.report("voice", error)
        else:
            call.spawn(lambda: call.engines.try_out(self.apology, self.voice, quietly=True))


def voice_of(agent: Agent, engines: Engines, settings: Settings) -> str:
    """A voice that the agent names is used whatever its language."""
    if agent.floor_policy and not agent.voice:  # it need not speak the language that it hears
        return settings.voice
    return agent.voice or engines.synthesiser.voice_for(language_of(agent.language).code, settings.voice)
