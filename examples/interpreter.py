"""A live interpreter: it speaks the translation while the speaker goes on.

INTO=en voice-server serve examples/interpreter.py

Whisper translates into English by itself. Any other target needs its voice, and a chat model that knows both
languages. FROM names the speaker's language, which is otherwise detected.
"""

import os

from voice_server import Agent, OpenFloor

SOURCE, TARGET = os.getenv("FROM", "auto"), os.getenv("INTO", "en")
TRANSLATE = (
    "You interpret a talk, piece by piece, into the language with the code {target}. So far you have said: "
    '"{said}". Give only the translation of the next piece, even if it is not a whole sentence.'
)
HURRY_PER_SECOND_BEHIND, FASTEST = 0.15, 1.5


async def interpret(floor: OpenFloor) -> None:
    said = ""
    async for phrase in floor.phrases(shortest=1.8, longest=3.0, into_english=TARGET == "en"):
        words = (
            phrase if TARGET == "en" else await floor.ask(TRANSLATE.format(target=TARGET, said=said), phrase)
        )
        said = f"{said} {words}"[-300:]
        floor.say(
            words, speed=min(1 + HURRY_PER_SECOND_BEHIND * floor.seconds_behind, FASTEST), language=TARGET
        )


agent = Agent("", language=SOURCE, floor_policy=interpret)
