"""Writes a text so that all of it is heard: speech drops or reinterprets most signs, so they become words."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from voice_server.languages import SHIPPED, Language
from voice_server.languages.cues import UNSPACED

# Forms that speech reads rightly as they stand. A card's must also stay whole for it to be masked.
_CARD, _CLOCK = r"[0-9]{4}(?:[ -][0-9]{3,6}){2,4}", r"(?:[01]?[0-9]|2[0-3]):[0-5][0-9]"
_ENGLISH_FORMS = (
    r"[$€£]?(?:0|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,4}|[1-9][0-9]{0,14})(?:\.[0-9]{1,15})?%?(?![ -][0-9])",
    r"[12][0-9]{3}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12][0-9]|3[01])",
    r"\+[0-9](?:[ -]?[0-9]){6,14}|(?:\([0-9]{3}\) |[0-9]{3}[ -])[0-9]{3}[ -][0-9]{4}",
    r"[1-9][0-9]?(?:st|nd|rd|th)",
)
_WHOLE_FORM = r"(?<!\S)(?:{})(?=[.,!?]?(?: |\Z))"
_IN_ENGLISH = re.compile(_WHOLE_FORM.format("|".join([_CARD, _CLOCK, *_ENGLISH_FORMS])))
_IN_ANY_LANGUAGE = re.compile(_WHOLE_FORM.format(f"{_CARD}|{_CLOCK}"))
_DIGITS = re.compile("[0-9]+")
# Where each letter counts, and its case: a command's short options, and the capitals of a code.
_OPTIONS = re.compile(r"(?<=(?<!\S)-)[A-Za-z]{1,4}(?![\w-])")
_CODE_CAPITALS = re.compile(r"(?<=[0-9])[A-Z]+(?![a-z])|[A-Z]+(?=[0-9])")
_LONE_LETTER = re.compile(r"[A-Za-z]\b")
_OPENS_LIKE_A_SENTENCE = re.compile(r"[^\W\d_a-z][\w'’]*[,.!]? ")
_SIGN_OF_CODE = re.compile(r"[/\\*~|<>`;=_^#{}\[\]]|\$(?![0-9])| -\w")
_PAUSE = re.compile(rf"(?<=[^\W_]),(?= \w)|(?<=[^\W\d_])['’](?=[^\W\d_])|(?<={UNSPACED})[。，、！？：；]")
_PAUSE_IN_PROSE = re.compile(r"(?<=[\w%€])[.,:!?](?= |\Z)")
_LIKE = {"Pi": '"', "Pf": '"', "Pd": "-"}  # by Unicode category


class _Piece(NamedTuple):
    words: str
    is_name: bool = False


def spelled(text: str, language: Language, *, prose: bool = False) -> str:
    """Return the text with its signs as words: `rm *` is "rm space star".

    In `prose`, and in what looks like it, spaces and stops are only pauses.
    """
    text = unicodedata.normalize("NFC", text)
    prose = prose or bool(_OPENS_LIKE_A_SENTENCE.match(text) and not _SIGN_OF_CODE.search(text))
    if prose:
        text = re.sub(r"(?<=\w)\.\Z", "", " ".join(text.split()))
    pieces, said = list(_pieces(text, language, prose)), list[str]()
    for index, (words, is_name) in enumerate(pieces):
        if words != " ":
            follows_number = index and not pieces[index - 1].is_name and said[-1][-1].isdigit()
            # Without the comma, the "5m" of a command would be five meters.
            gap = ", " if follows_number and words[0].isascii() and words[0].isalpha() else ""
            said.append(f" {words} " if is_name else gap + words)
            continue
        around = pieces[max(index - 1, 0)], pieces[min(index + 1, len(pieces) - 1)]
        if not prose and any(each.is_name or each.words == " " for each in around):
            said.append(f" {language.symbols[' ']} ")  # "/ tmp" is not "/tmp"
        else:
            before, after = (each.words for each in around)
            runs_on = before[-1].isdigit() and (
                after[0].isdigit() or (not prose and _LONE_LETTER.match(after))
            )
            said.append(", " if runs_on else " ")  # "20 5" is not 25
    return re.sub(" (?=[.,:!?])", "", " ".join("".join(said).split()))


def _pieces(text: str, language: Language, prose: bool) -> Iterator[_Piece]:
    whole_form = _IN_ENGLISH if language.code == "en" else _IN_ANY_LANGUAGE
    emojis, at = _emojis_in(text, language), 0
    while at < len(text):
        if at in emojis:
            end, name = emojis[at]
            yield _Piece(name, is_name=True)
        elif found := whole_form.match(text, at) or _DIGITS.match(text, at):
            end = found.end()
            yield _Piece(found[0])
        elif found := _OPTIONS.match(text, at):
            end, capital = found.end(), language.values["capital"]
            yield _Piece(" ".join(capital.format(letter=c) if c.isupper() else c for c in found[0]))
        elif found := _CODE_CAPITALS.match(text, at):
            end = found.end()
            yield _Piece(" ".join(found[0]))
        elif (end := _end_of_word(text, at, language)) > at:
            yield _Piece(text[at:end] + " " * text[end : end + 1].isdigit())
        else:
            end, char = at + 1, text[at]
            pauses = char == " " or _PAUSE.match(text, at) or (prose and _PAUSE_IN_PROSE.match(text, at))
            yield _Piece(char) if pauses else _Piece(_name_of(char, language), is_name=True)
        at = end


def _end_of_word(text: str, start: int, language: Language) -> int:
    """Return where the word at `start` ends.

    A letter that is invisible, is a look-alike, or is of a script that the voice lacks, is in no word.
    """
    scripts, end = language.values["scripts"].split(), start
    while end < len(text):
        name = unicodedata.name(char := text[end], "")
        script, kind = name.partition(" ")[0], unicodedata.category(char)[0]
        is_letter = kind == "L" and unicodedata.is_normalized("NFKC", char) and "FILLER" not in name
        is_vowel_sign = kind == "M" and end > start and unicodedata.name(text[start], "").startswith(script)
        if not (is_letter or is_vowel_sign) or (language.code in SHIPPED and script not in scripts):
            break
        end += 1
    return end


def _name_of(char: str, language: Language) -> str:
    if name := language.symbols.get(char):
        return name
    if language.code == "en" and (name := unicodedata.name(char, "")):
        return re.sub(r"(?<=\d)(?=\w)|-", " ", name.lower())
    if like := _LIKE.get(unicodedata.category(char)):
        return language.symbols[like]
    return language.values["character"].format(number=ord(char))


def _emojis_in(text: str, language: Language) -> dict[int, tuple[int, str]]:
    """Return the end and the name of each emoji, by its start."""
    if text.isascii():
        return {}
    import emoji  # slow to import

    code, found = language.code if language.code in emoji.LANGUAGES else "en", {}
    for each in emoji.emoji_list(text):
        name = emoji.demojize(each["emoji"], delimiters=("", ""), language=code).replace("_", " ")
        words = re.sub(
            r"[^\w ]", lambda sign: f" {language.symbols[sign[0]] if sign[0] in '*#' else ''} ", name
        )
        if name != each["emoji"]:  # it has one in this language
            found[each["match_start"]] = each["match_end"], language.values["emoji"].format(name=words)
    return found
