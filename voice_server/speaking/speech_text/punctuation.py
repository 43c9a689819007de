"""The classes of punctuation that cutting and saying agree on."""

STOPS = ".!?…。！？؟।"
PAUSES = ",;:—–，、；：،"
CLOSER_OF = dict(zip("([{\"'“‘«「『（", ")]}\"'”’»」』）", strict=True))
OPENERS = "".join(CLOSER_OF) + "¿¡"
CLOSERS = "".join(CLOSER_OF.values())


def ends_with(text: str, marks: str) -> bool:
    """Whether `text` ends in one of `marks`, looking past closing quotes and brackets."""
    return text.rstrip(CLOSERS).endswith(tuple(marks))


def is_speakable(text: str) -> bool:
    return any(map(str.isalnum, text))
