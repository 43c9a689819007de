"""Forms for the details that are dictated or spelled: codes, phone numbers, names and email addresses."""

import re
from difflib import SequenceMatcher

import phonenumbers

from voice_server.details import spelling
from voice_server.details.spelling import SELF_CORRECTION, characters, corrected, dictated, in_groups, spelled

GO_ON = "Go on."
LONGEST_CODE = 32
FILLER = re.compile(
    r"(?i)\b(?:u+[mh]+|oh|well|yes|yeah|sure|okay|ok|hi|hello|please|thanks|thank you|and|not)\b"
)
NAME = re.compile(r"[^\W\d_]+(?:['’-][^\W\d_]+)*")
SPELLED_RUN = re.compile(r"(?<![\w'’])(?:(?:[Dd]ouble )?[A-Za-z](?![\w'’])[\s,.-]*){2,}")
EMAIL = re.compile(r"[a-z0-9]+(?:[._+-]+[a-z0-9]+)*@[a-z0-9]+(?:[.-][a-z0-9]+)*\.[a-z]{2,}")
EMAIL_MARKS = {
    "at": "@",
    "dot": ".",
    "period": ".",
    "dash": "-",
    "hyphen": "-",
    "underscore": "_",
    "plus": "+",
}
WELL_KNOWN = ("gmail", "yahoo", "outlook", "hotmail", "icloud", "com", "org", "net")


class CodeForm:
    """A code of digits, and perhaps letters, which may come over several turns."""

    again = "Please say it one character at a time, or type it on the keypad and press the hash key."

    def __init__(self, length: int | None, letters: bool) -> None:
        if length is not None and not 0 < length <= LONGEST_CODE:
            raise ValueError(f"length must be from 1 to {LONGEST_CODE}")
        self.hint = "K, W, Z, D, 7, 4, 0." if letters else "7, 4, 0, 9, 2."
        self._length, self._letters, self._heard = length, letters, ""

    @property
    def value(self) -> str | None:
        return self._heard if self._excess_length(self._heard) == 0 else None

    @property
    def follow_up(self) -> str | None:
        return GO_ON if self._heard else None

    @property
    def spoken(self) -> str:
        return spelled(in_groups(self._heard), explain=True)

    def take(self, text: str, *, keyed: bool) -> bool:
        if not characters(text, letters=self._letters):
            return False
        heard = self._updated_by(text, keyed=keyed)
        self._heard = heard if self._excess_length(heard) <= 0 else ""
        return bool(self._heard)

    def is_whole(self, text: str) -> bool:
        return self._length is not None and self._excess_length(self._updated_by(text, keyed=False)) >= 0

    def clear(self) -> None:
        self._heard = ""

    def _updated_by(self, text: str, *, keyed: bool) -> str:
        alone = dictated(text, letters=self._letters)
        if self.value and not keyed:
            return corrected(self._heard, text, letters=self._letters)
        return (
            alone
            if self.value or self._excess_length(alone) == 0
            else dictated(text, letters=self._letters, before=self._heard)
        )

    def _excess_length(self, heard: str) -> int:
        """Return a negative number if `heard` is too short, a positive one if too long, and else 0."""
        if self._length:
            return len(heard) - self._length
        return int(len(heard) > LONGEST_CODE) if heard else -1


class PhoneForm(CodeForm):
    """A phone number, which is complete once it has a possible length for its country."""

    again = "Please say the number one digit at a time, or type it on the keypad and press the hash key."

    def __init__(self, region: str) -> None:
        if region.upper() not in phonenumbers.SUPPORTED_REGIONS:
            raise ValueError(f'region must be a country such as "US" or "GB", not {region!r}')
        super().__init__(LONGEST_CODE, letters=False)
        self._region = region.upper()

    @property
    def value(self) -> str | None:
        number = super().value and self._parsed(self._heard)
        return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164) if number else None

    @property
    def spoken(self) -> str:
        number, styles = self._parsed(self._heard), phonenumbers.PhoneNumberFormat
        assert number
        abroad = number.country_code != phonenumbers.country_code_for_region(self._region)
        written = phonenumbers.format_number(number, styles.INTERNATIONAL if abroad else styles.NATIONAL)
        return "plus " * abroad + spelled(" ".join(re.findall(r"\d+", written)))

    def _updated_by(self, text: str, *, keyed: bool) -> str:
        if re.search(r"(?i)\+|\bplus\b", text):
            return f"+{dictated(text, letters=False)}"
        return super()._updated_by(text, keyed=keyed)

    def _parsed(self, heard: str) -> phonenumbers.PhoneNumber | None:
        try:
            return phonenumbers.parse(heard, self._region)
        except phonenumbers.NumberParseException:
            return None

    def _excess_length(self, heard: str) -> int:
        if not (number := self._parsed(heard)):
            return 1 if len(heard) > 15 else -1
        kinds = phonenumbers.ValidationResult
        if (kind := phonenumbers.is_possible_number_with_reason(number)) != kinds.IS_POSSIBLE:
            return 1 if kind == kinds.TOO_LONG else -1
        # Most countries have short service numbers too, which the start of a longer one would pass for.
        region = phonenumbers.region_code_for_country_code(number.country_code or 0)
        usual = phonenumbers.example_number_for_type(region, phonenumbers.PhoneNumberType.MOBILE)
        is_short = usual and len(str(number.national_number)) < len(str(usual.national_number))
        return -1 if is_short and not phonenumbers.is_valid_number(number) else 0


class NameForm:
    """A name, whose words may be said or spelled."""

    again = "Please spell it, with a word for each letter, like B as in Bob."
    hint, follow_up = "", None

    def __init__(self) -> None:
        self._words: list[str] = []
        self._earlier: list[str] = []  # of the name that was wrong, to show where spelled words end

    @property
    def value(self) -> str | None:
        return " ".join(self._words) or None

    @property
    def spoken(self) -> str:
        return "; ".join(f"{word}, spelled {spelled(word)}" for word in self._words)

    def take(self, text: str, *, keyed: bool) -> bool:
        text = FILLER.sub(
            " ", spelling.without_lead_in(SELF_CORRECTION.split(re.split(r"(?i)\bnot\b", text)[0])[-1])
        )
        text = re.sub(r"(?i)\b(?:wrong|incorrect|right|correct|(?:first|last|sur) ?name)\b", ";", text)
        text = spelling.with_spelling_words_read(text)
        runs = [characters(run, letters=True).capitalize() for run in SPELLED_RUN.findall(text)]
        said = [word[0].upper() + word[1:] for word in NAME.findall(SPELLED_RUN.sub(" ", text))]
        if len(said) > 5 or not (said or runs):
            return False
        known = self._words or self._earlier
        self._words = said if len(said) >= max(len(known), 1) or not known else _with_corrections(known, said)
        self._words = _with_corrections(
            self._words, [word for run in runs for word in _split_like(run, self._words)]
        )
        return True

    def is_whole(self, text: str) -> bool:
        return (
            not self._earlier
            and not SPELLED_RUN.search(text)
            and len(spelling.without_lead_in(text).split()) > 1
        )

    def clear(self) -> None:
        self._earlier, self._words, self.hint = self._words, [], "A as in Adam, N as in Nancy, K as in King."


class EmailForm:
    """An email address, said or spelled, which may come over several turns."""

    again = "Please spell it, with a word for each letter, like B as in Bob."
    hint = "ann.lee@example.com"

    def __init__(self) -> None:
        self._heard = ""

    @property
    def value(self) -> str | None:
        return self._heard if EMAIL.fullmatch(self._heard) else None

    @property
    def follow_up(self) -> str | None:
        return GO_ON if self._heard else None

    @property
    def spoken(self) -> str:
        name, _, domain = self._heard.partition("@")
        labels = (label if label in WELL_KNOWN else spelled(label) for label in domain.split("."))
        return f"{spelled(name, explain=True)}, at {' dot '.join(labels)}"

    def take(self, text: str, *, keyed: bool) -> bool:
        heard, (name, _, domain) = _address_in(text), self._heard.partition("@")
        if EMAIL.fullmatch(heard) or not self.value:
            heard = heard if EMAIL.fullmatch(heard) else self._heard + heard
        elif re.fullmatch(r"@.+|[^@]+\.(com|org|net|edu|gov|[a-z]{2})", heard):
            heard = f"{name}@{heard.lstrip('@')}"
        elif SPELLED_RUN.search(spelling.with_spelling_words_read(text)) or characters(text, letters=False):
            heard = f"{corrected(name.upper(), text, letters=True).lower()}@{domain}"
        else:
            return False
        self._heard = heard if heard.count("@") <= 1 and len(heard) <= 100 else ""
        return bool(self._heard)

    def is_whole(self, text: str) -> bool:
        return bool(EMAIL.fullmatch(self._heard + _address_in(text)))

    def clear(self) -> None:
        self._heard = ""


def _address_in(text: str) -> str:
    text = FILLER.sub(" ", spelling.without_lead_in(SELF_CORRECTION.split(text)[-1]))
    text = spelling.with_digits(spelling.with_spelling_words_read(re.sub(r"(?i)\ball one word\b", " ", text)))
    text = SPELLED_RUN.sub(lambda run: f" {characters(run[0], letters=True)}{'.' * _is_dot(run)} ", text)
    words = (word.strip(",.;?!") if word != "." else word for word in text.lower().split())
    return re.sub(r"[^a-z0-9@._+-]", "", "".join(EMAIL_MARKS.get(word, word) for word in words))


def _is_dot(run: re.Match[str]) -> bool:
    return run[0].endswith(".") and run.string[run.end() : run.end() + 1].isalpha()


def _similarity(one: str, other: str) -> float:
    return SequenceMatcher(None, one.lower(), other.lower()).ratio()


def _with_corrections(words: list[str], corrections: list[str]) -> list[str]:
    """Put each correction in the place of the word that it is most like."""
    if len(corrections) >= len(words) and corrections:
        return corrections
    words = list(words)
    for correction in corrections:
        words[max(reversed(range(len(words))), key=lambda at: _similarity(words[at], correction))] = (
            correction
        )
    return words


def _split_like(run: str, words: list[str]) -> list[str]:
    """Split a spelled run where it best matches the two `words`, if both were spelled in one breath."""
    if len(words) != 2 or _similarity(run, "".join(words)) <= max(_similarity(run, word) for word in words):
        return [run]

    def fit(cut: int) -> float:
        initial = run[cut].lower() == words[1][0].lower()
        return _similarity(run[:cut], words[0]) + _similarity(run[cut:], words[1]) + initial / 2

    cut = max(range(1, len(run)), key=fit)
    return [run[:cut], run[cut:].capitalize()]
