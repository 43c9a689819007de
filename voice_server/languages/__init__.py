"""Everything that depends on a language. Each has one data file here, and `en.toml` explains the form."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from voice_server.languages.cues import Cues

AUTO = "auto"
SHIPPED = tuple(sorted(path.stem for path in Path(__file__).parent.glob("*.toml")))


class Language:
    """A language's word lists, fixed phrases and words for numbers.

    A language with no file is still recognised and spoken, with English's cues and phrases.
    """

    def __init__(self, code: str) -> None:
        own, english = _data_of(code) if code in SHIPPED else {}, _data_of("en")
        self.code, self.name = code, own.get("name", f"the language with the code {code}")
        self.voice: str | None = own.get("voice")
        self.hint: str = own.get("hint", "")
        self.numbers: dict[str, str] = own.get("numbers", {})
        self.values: dict[str, str] = (own or english)["values"]
        self.symbols: dict[str, str] = (own or english)["symbols"]
        self.cues = Cues((own or english)["cues"])
        self.murmurs: list[str] = own.get("murmurs", ["Okay."])
        self.likely_over_agent: list[str] = own.get("likely_over_agent", [])
        self.acknowledgements: list[str] = (own or english)["acknowledgements"]
        self._phrases: dict[str, str] = (own or english)["phrases"]

        def listening_pattern(kind: str, *files: dict[str, Any]) -> re.Pattern[str]:
            return re.compile("|".join(each for file in files if file for each in file["listening"][kind]))

        # "Okay" and "stop" are said everywhere.
        self.objection, self.assent = (
            listening_pattern("objection", own, english),
            listening_pattern("assent", own, english),
        )
        self.assent_phrases = re.compile(
            rf"\b({listening_pattern('assent_phrases', own, english).pattern})\b"
        )
        self.dangling = listening_pattern("dangling", own or english)

    def phrase(self, name: str, /, **values: object) -> str:
        """Return the fixed phrase `name`, with its blanks filled in."""
        return self._phrases[name].format(**values)


def language_of(tag: str | None) -> Language:
    """Return the language of a tag, ignoring its region: German for "de-AT", and English for "auto"."""
    code = re.split("[-_]", tag or AUTO)[0].lower()
    return _loaded("en" if code == AUTO else code)


@cache
def _loaded(code: str) -> Language:
    return Language(code)


@cache
def _data_of(code: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{code}.toml").read_text("utf-8"))
