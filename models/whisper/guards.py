"""Catches what Whisper makes up: words from noise, words from the padding, and loops."""

import re

TOKENS_PER_SECOND = 8  # a fast talker makes about 6
SPARE_TOKENS = 10
PHRASE_TOKENS = 4  # anything shorter may truly be said twice
REREAD_TOKENS, SAME_PLACE_STEPS, JUMP_BACK_STEPS = 3, 4, 15  # a step of the encoder is 20 ms

MADE_UP = ((0.6, -0.8), (0.35, -1.2))  # chances of no speech, and the log probability below which each counts

Segments = list[tuple[float, list[int]]]  # each one's start, and its tokens

# Learnt from subtitles, and said by nobody on a call.
_OUTRO = re.compile(
    r"thanks? (you )?(so much )?for watching|subtitles? (by|created)|amara\.org|like and subscribe"
    r"|see you in the next video|ご視聴|untertitel (der|im|von)|sous-titr",
    re.IGNORECASE,
)


def token_limit(seconds: float) -> int:
    return round(seconds * TOKENS_PER_SECOND) + SPARE_TOKENS


def is_invented(text: str, no_speech: float, mean_log_probability: float) -> bool:
    """Return whether a transcript is probably made up from noise or silence."""
    if not any(char.isalnum() for char in text):
        return True
    if _OUTRO.search(text):
        return no_speech > 0.1 or mean_log_probability < -0.6
    return any(no_speech > least and mean_log_probability < most for least, most in MADE_UP)


def has_strayed(segments: Segments, seconds: float) -> bool:
    """Return whether the last segment lies in the padding, or repeats the first."""
    (start, last), first = segments[-1], segments[0][1]
    again = len(last) >= PHRASE_TOKENS and last[:PHRASE_TOKENS] == first[:PHRASE_TOKENS]
    return len(segments) > 1 and (start > seconds - 0.3 or again)


def reread_from(tokens: list[int], places: list[int]) -> int | None:
    """Return where the decoder began to read a sound for the second time, if its last tokens show that.

    `places` is the step of the audio at which it looked for each token. A true repetition looks further on.
    """
    start = len(tokens) - REREAD_TOKENS
    for earlier in range(1, start - REREAD_TOKENS + 1):
        if places[earlier] >= places[earlier + REREAD_TOKENS - 1]:  # attention at rest shows nothing
            continue
        if tokens[earlier : earlier + REREAD_TOKENS] == tokens[start:] and all(
            abs(one - other) <= SAME_PLACE_STEPS
            for one, other in zip(places[earlier:], places[start:], strict=False)
        ):
            # The second reading may open with other tokens, such as the same word with a capital.
            # Only if the first did, though: attention also jumps back when it rests on a real last word.
            openings = range(max(start - min(REREAD_TOKENS, 2 * (earlier - 1)), earlier + 1), start)
            return next((at for at in openings if places[at] < places[at - 1] - JUMP_BACK_STEPS), start)
    return None


def ends_in_repeat(text: str) -> bool:
    """Return whether the last words are said twice running, perhaps with one more after them."""
    said = re.findall(r"\w+", text.casefold())
    return any(
        words[-count:] == words[-2 * count : -count]
        for words in (said, said[:-1])
        for count in range(1, len(words) // 2 + 1)
    )


def without_loops(segments: Segments, seconds: float, ran_to_limit: bool) -> list[int]:
    """Return the tokens of the segments that can be real. A true "five five five five" survives."""
    tokens: list[int] = []
    for count, (_, segment) in enumerate(segments, 1):
        if has_strayed(segments[:count], seconds):
            return _cut_loop(tokens, PHRASE_TOKENS + 1)
        tokens += segment
    return _cut_loop(tokens, shortest=1 if ran_to_limit else PHRASE_TOKENS + 1)


def _cut_loop(tokens: list[int], shortest: int) -> list[int]:
    """Keep one round of any loop of at least `shortest` different tokens that ends the text."""
    best = tokens
    for period in range(1, len(tokens) // 2 + 1):
        start = len(tokens) - period
        while start and tokens[start - 1] == tokens[start - 1 + period]:
            start -= 1
        loop = tokens[start : start + period]
        if len(tokens) - start >= 2 * period and len(set(loop)) >= shortest:
            best = min(best, tokens[: start + period], key=len)
    return best
