"""Text normalisation: turns one written word or expression into what the synthesiser should read."""

import re

from voice_server.speaking.speech_text.abbreviations import say_abbreviations
from voice_server.speaking.speech_text.english_numbers import say_numbers
from voice_server.speaking.speech_text.foreign_numbers import say_foreign_numbers
from voice_server.speaking.speech_text.quantities import digits
from voice_server.speaking.speech_text.tokens import CLOSERS, OPENERS, PAUSES, STOPS

_LONGEST_SAID = 1500  # characters; only a long run of symbols reaches it, which a voice would refuse
_HOST = r"[\w-]+(?:\.[\w-]+)"
_COMMON_DOMAINS = "com|org|net|edu|gov|io|ai|dev|app|info|co|uk|de|fr|eu|ca|au"
_URL = re.compile(
    rf"(?:(?:https?|ftp)://(?:[^/@]*@)?|(?=www\.|{_HOST}*\.(?:{_COMMON_DOMAINS})\b))(?:www\.)?({_HOST}*)(?:[:/?#].*)?"
)
_EMAIL = re.compile(rf"(?:mailto:)?([\w.+-]+@{_HOST}+)")
_ADDRESS_MARKS = str.maketrans({".": " dot ", "@": " at ", "_": " underscore ", "-": " dash ", "+": " plus "})
_SYMBOL_NAMES = {
    "<=": "less than or equal to", "≤": "less than or equal to", ">=": "greater than or equal to",
    "≥": "greater than or equal to", "!=": "not equal to", "≠": "not equal to", "==": "equals", "=": "equals",
    "->": "to", "=>": "to", "→": "to", "+": "plus", "−": "minus", "±": "plus or minus", "*": "times",
    "×": "times", "÷": "divided by", "≈": "about", "&": "and", "@": "at", "%": "percent", "²": "squared",
    "³": "cubed", "½": "one half", "¼": "one quarter", "¾": "three quarters", "°": "degrees",
}  # fmt: skip
_SYMBOL = re.compile("|".join(map(re.escape, sorted(_SYMBOL_NAMES, key=len, reverse=True))))
_SYMBOLS_IN_CONTEXT = [
    (re.compile(pattern), words)
    for pattern, words in (
        (r"^<$|(?<=\w)<(?=\w)|^<(?=[$£€]?\d)", " less than "),
        (r"^>$|(?<=\w)>(?=\w)|^>(?=[$£€]?\d)", " greater than "),
        (r"~(?=[$£€]?\d)", " about "),
        (r"#(?=\d)", " number "),
        (r"(?<=\b[A-G])#", " sharp"),
        (r"(?<=[a-z])\^(?=\w)", " to the power of "),
        (r"\b24/7\b", "24 7"),
    )
]
_ALGEBRA_VARIABLE = re.compile(r"(?:^| )[a-z]$")
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z'’]{3,}[,!?]?")
_DIGIT = re.compile(r"\d")
_DECORATION = re.compile(r"[-=*+<>&@%]{3,}")
_DASH = re.compile(r"(?:^| )[-–]+$|—|--+")
# Brackets above all: Piper reads [[...]] as raw phonemes.
_UNSAID = re.compile(r"[\[\]{}_`|\\#~•]")
_UNSAID_IN_ENGLISH = re.compile(r"[<>^]")
_SPACE_INSIDE_PUNCTUATION = re.compile(r" (?=[.,;:!?)”]|\"\W*$)|(?<=[(“]) |(?<=^\") ")


def spoken_form(text: str, before: str, following: str, language: str) -> str:
    """Return `text` as it is said, given a few words `before` it and, for a number, the one `following`."""
    if _PLAIN_WORD.fullmatch(text):
        return text
    spoken = _say_address(text, language)
    if spoken is None:
        is_english = language == "en"
        spoken = _say_english(text, before, following) if is_english else say_foreign_numbers(text, language)
        spoken = _DASH.sub(", ", spoken)
    if language == "en":
        spoken = _UNSAID_IN_ENGLISH.sub(" ", spoken)
    return _SPACE_INSIDE_PUNCTUATION.sub("", " ".join(_UNSAID.sub(" ", spoken[:_LONGEST_SAID]).split()))


def _say_address(text: str, language: str) -> str | None:
    """Say an e-mail address in full, or a link as its host."""
    address = text.rstrip(STOPS + PAUSES + CLOSERS + ">")
    match = _EMAIL.fullmatch(bare := address.lstrip(OPENERS + "<")) or _URL.fullmatch(bare)
    if not match:
        return None
    spoken = match[1]
    if language == "en":
        spoken = re.sub(r"\d+", lambda m: f" {digits(m[0])} ", spoken.translate(_ADDRESS_MARKS))
    return address.removesuffix(bare) + spoken + text.removeprefix(address)


def _say_english(text: str, before: str, following: str) -> str:
    if text == "-" and _ALGEBRA_VARIABLE.search(before):
        return "minus"
    text = say_abbreviations(_DECORATION.sub(" ", text), before)
    for symbol, words in _SYMBOLS_IN_CONTEXT:
        text = symbol.sub(words, text)
    if _DIGIT.search(text):
        text = say_numbers(text, before, following)
    return _SYMBOL.sub(lambda m: f" {_SYMBOL_NAMES[m[0]]} ", text)
