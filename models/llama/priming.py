"""Help for the default chat model, which otherwise apologises for not knowing what it was just told."""

from collections.abc import Sequence

from voice_server.engines.protocols import OPENING, Message

REMINDER = "You are on the phone. You know the facts above, and give them when asked."
SAMPLING = {"logit_bias": [[" sorry", -5]]}  # it can still say so, but no longer opens with that
EXAMPLES = [
    {"role": "user", "content": "Hi, can you hear me?"},
    {"role": "assistant", "content": "Yes, I can hear you."},
    {"role": "user", "content": "Thanks."},
    {"role": "assistant", "content": "You're welcome."},
]


def primed(messages: Sequence[Message]) -> Sequence[Message]:
    system, *talk = messages
    if system["role"] != "system" or not talk:
        return messages
    rules = [system["content"], REMINDER]
    if len(talk) > 2 and talk[0] == OPENING:  # as a turn, a greeting sets it apologising again
        rules.insert(1, f"You began the call with: {talk[1]['content']}")
        del talk[:2]
    return [system | {"content": "\n".join(rules)}, *EXAMPLES, *talk]
