"""Exact matches on dictated numbers and spellings. Usage: python -m benchmarks.clinic.dictation CORPUS"""

import asyncio
import json
import re
import sys
from pathlib import Path

from voice_server.audio.files import read_audio
from voice_server.audio.frames import CALLER_RATE, Samples
from voice_server.details.forms import CodeForm
from voice_server.details.spelling import DIGIT_NAMES, characters, dictated
from voice_server.engines.plugins import load_plugin
from voice_server.engines.scheduler import Scheduler
from voice_server.settings import Settings

CHARACTER = rf"(?:[a-z]|{'|'.join(DIGIT_NAMES)})"
DICTATED = re.compile(rf"(?<![\w'])(?:{CHARACTER} ){{4,}}(?:{CHARACTER}\b).*")


async def main(corpus: Path) -> None:
    """Count the codes that are recognised exactly: as plain text, parsed, and parsed with a hint.

    As plain text, the code need only be somewhere among the transcript's letters and digits.
    """
    recogniser = load_plugin("recogniser", "whisper")(Settings(), Scheduler())
    await recogniser.start()

    async def heard(audio: Samples, hint: str = "") -> str:
        (recognition := recogniser.open("en", (), hint)).feed(audio)
        return str((await recognition.flush()).text)

    results = []
    for row in map(json.loads, (corpus / "manifest.jsonl").read_text().splitlines()):
        if row["kind"] == "turn" and (found := DICTATED.search(row["text"] or "")):
            code, audio = characters(found[0], letters=True), read_audio(corpus / row["file"], CALLER_RATE)
            letters = not code.isdigit()
            plain, hinted = await heard(audio), await heard(audio, CodeForm(None, letters).hint)
            parsed = [dictated(text, letters=letters) == code for text in (plain, hinted)]
            results.append([code in re.sub(r"\W", "", plain.upper()), *parsed])
            print(code, results[-1], repr(plain), repr(hinted))
    without, parsing, both = map(sum, zip(*results, strict=True))
    print(f"Of {len(results)}: {without} without the helpers, {parsing} parsed, {both} primed too.")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
