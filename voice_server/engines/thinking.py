"""Tells a model's answer from the thinking that some models write before it, between tags."""

import re

TAG_NAMES = ("think", "thinking", "reasoning")
_TAG = f"(?:{'|'.join(TAG_NAMES)})"
_OPENING, _CLOSING = (re.compile(f"<{slash}{_TAG}>", re.IGNORECASE) for slash in ("", "/"))
_LETTER = re.compile(r"[^\W_]")
_HALF_A_TAG = re.compile(r"<\w*$")


def without_thinking(text: str) -> str:
    # A chat template may have put the opening tag in the prompt, and the closing one may never come.
    return _OPENING.split(_CLOSING.split(text)[-1], maxsplit=1)[0]


def has_answer(text: str) -> bool:
    """Return whether a text, which may be unfinished, has a letter or a digit outside its thinking."""
    return bool(_LETTER.search(_HALF_A_TAG.sub("", without_thinking(text))))


def closing_tag(text: str) -> str:
    """Return the tag that would end the thinking which a text stops in, or nothing."""
    tags = re.findall(rf"<(/?)({_TAG})>", text, re.IGNORECASE)
    return f"</{tags[-1][1]}>" if tags and not tags[-1][0] else ""
