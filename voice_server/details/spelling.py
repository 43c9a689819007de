"""Reads dictated letters and digits from a transcript, applies corrections, and spells them for speech."""

import re
from itertools import pairwise

from text_to_num import alpha2digit

ALPHABET = (
    *(
        "Alpha",
        "Bravo",
        "Charlie",
        "Delta",
        "Echo",
        "Foxtrot",
        "Golf",
        "Hotel",
        "India",
        "Juliet",
        "Kilo",
        "Lima",
    ),
    *(
        "Mike",
        "November",
        "Oscar",
        "Papa",
        "Quebec",
        "Romeo",
        "Sierra",
        "Tango",
        "Uniform",
        "Victor",
        "Whiskey",
    ),
    *("X-ray", "Yankee", "Zulu"),
)
NAMES = (
    "bee be|see sea|dee|ef eff|gee|aitch|eye|jay|kay|el ell|em|en|oh|pee pea|cue queue|are ar|es ess|tee tea"
    "|you|vee|ex|why|zee zed"
)
LETTERS = {
    name: letter
    for letter, names in zip("BCDFGHIJKLMNOPQRSTUVXYZ", NAMES.split("|"), strict=True)
    for name in names.split()
}
LETTERS |= {word.lower().replace("-", ""): word[0] for word in ALPHABET}
SOUND_ALIKE = {"oh": "0", "o": "0", "nought": "0", "won": "1", "to": "2", "too": "2", "for": "4", "ate": "8"}
DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
MARK_NAMES = {".": "dot", "-": "dash", "_": "underscore", "+": "plus", "'": "apostrophe"}
REPEATS = {"double": 2, "triple": 3, "treble": 3}
EASILY_MISHEARD = "BDFMNPSTV"
LEAD_IN = re.compile(
    r"(?i)\b(?:(?:my|the) (?:[\w-]+ ){0,2}?(?:is|was)|(?:it|that)(?:['’]s| is| was| should be| would be)|"
    r"this is|i (?:said|meant?|have|think)|i['’]m|i am|spel(?:led|t)|as follows)\b"
)
SELF_CORRECTION = re.compile(r"(?i)\b(?:no|nope|sorry|i mean|wait|correction|actually)\b")
EXPLAINED = re.compile(r"(?i)\b([a-z]{1,5})[,.]? (?:[ai]s [ai]n|like in|like|for) ([a-z])[a-z-]{2,}")


def without_lead_in(text: str) -> str:
    """Remove openings such as "my number is"."""
    return LEAD_IN.sub(" ", text)


def with_digits(text: str) -> str:
    text = str(alpha2digit(text, "en", threshold=0))
    return re.sub(r"(?<=\d)00 and (\d\d?)\b", lambda found: found[1].zfill(2), text)  # "2500 and 52"


def with_spelling_words_read(text: str) -> str:
    """Replace "B as in Bob" by the initial of the long word, which is the better heard of the two."""

    def letter(found: re.Match[str]) -> str:
        is_letter = (
            len(found[1]) == 1
            or found[1].lower() in LETTERS
            or bool(re.search(r"(?i) [ai]s [ai]n ", found[0]))
        )
        return f" {found[2].upper()} " if is_letter else found[0]

    text = re.sub(r"(?i)\bdouble[- ]?(?:you|u)\b", "W", re.sub(r"(?i)x-ray", "X", text))
    return EXPLAINED.sub(letter, text)


def characters(text: str, *, letters: bool) -> str:
    """Return the digits and, with `letters`, the capitals that were dictated. Skip other words."""
    text = with_digits(with_spelling_words_read(without_lead_in(text)))
    tokens = re.findall(r"[A-Za-z]+(?:['’][a-z]+)?|\d+", re.sub(r"(?<=\d)(?:st|nd|rd|th)\b", "", text))
    found, repeat = "", 1
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        among_digits = _is_digit(before) or before.lower() in REPEATS or (not letters and _is_digit(after))
        piece = _piece(token, letters=letters, among_digits=among_digits)
        found += piece[:1] * (repeat - 1) + piece
        repeat = REPEATS.get(token.lower(), 1)
    return found


def dictated(text: str, *, letters: bool, before: str = "") -> str:
    """Return the characters with the caller's own corrections applied: "four fifty, no, fifteen" is 415."""
    first, *corrections = SELF_CORRECTION.split(text)
    value = before + characters(first, letters=letters)
    for correction in corrections:
        value = corrected(value, correction, letters=letters)
    return value


def corrected(old: str, text: str, *, letters: bool) -> str:
    """Apply a spoken correction to `old`. The result is read back, so a wrong guess costs only a try."""
    text = SELF_CORRECTION.sub(" ", text)
    wanted, _, unwanted = re.sub(r"(?i)\binstead of\b", "not", text).partition(" not ")
    new, wrong = (characters(part, letters=letters) for part in (wanted, unwanted))
    if wrong and not new:  # "not fifty, fifteen"
        wrong, _, rest = unwanted.partition(",")
        new, wrong = characters(rest, letters=letters), characters(wrong, letters=letters)
    if not new or len(new) >= len(old) - 1:
        return new or old
    if wrong and wrong in old:
        return new.join(old.rsplit(wrong, 1))
    if re.search(r"(?i)\b(ends?|last)\b", text):
        return old[: -len(new)] + new
    if re.search(r"(?i)\b(starts?|begins?|first)\b", text):
        return new + old[len(new) :]
    starts = [start for start in range(len(old) - len(new) + 1) if old[start : start + len(new)] != new]
    start = max(reversed(starts), key=lambda start: _likeness(old[start : start + len(new)], new), default=0)
    return old[:start] + new + old[start + len(new) :]


def spelled(text: str, *, explain: bool = False) -> str:
    """Spell `text` for speech, a character at a time, with a longer pause where it has a space."""

    def name(character: str) -> str:
        if character.isdigit():
            return DIGIT_NAMES[int(character)]
        if explain and character in EASILY_MISHEARD:
            return f"{character} for {ALPHABET[ord(character) - ord('A')]}"
        return MARK_NAMES.get(character, character)

    groups = ((" " if group.isdigit() else ", ").join(map(name, group)) for group in text.upper().split())
    return ", ".join(groups)


def in_groups(text: str) -> str:
    """Split `text` into groups of three, leaving no character by itself at the end."""
    edges = [*range(0, max(len(text) - 1, 1), 3), len(text)]
    return " ".join(text[start:end] for start, end in pairwise(edges))


def _is_digit(token: str) -> bool:
    return token.isdigit() or token.lower() in SOUND_ALIKE


def _piece(token: str, *, letters: bool, among_digits: bool) -> str:
    word = token.lower()
    if token.isdigit():
        return token
    if among_digits and word in SOUND_ALIKE and not (letters and word == "o"):
        return SOUND_ALIKE[word]
    if not letters or "'" in word or "’" in word or word in REPEATS or word in ("ok", "okay"):
        return ""
    return (
        token.upper()
        if len(token) == 1 or (token.isupper() and word not in LETTERS)
        else LETTERS.get(word, "")
    )


def _likeness(heard: str, meant: str) -> float:
    teen_for_ty = len(heard) == 2 and (f"1{heard[0]}{heard[1]}" == f"{meant}0" or f"1{meant}" == f"{heard}0")
    alike = sum(
        a == b or (a in EASILY_MISHEARD and b in EASILY_MISHEARD) for a, b in zip(heard, meant, strict=True)
    )
    return alike + 2 * teen_for_ty
