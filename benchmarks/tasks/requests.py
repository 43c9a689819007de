"""The forty requests. Those in `HELD_OUT` are for reporting only: tune on the others."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Line:
    """One turn of the caller's script."""

    text: str
    # When it is said: at the agent's next silence, after a question for consent, or when no work is left.
    after: Literal["reply", "question", "work"] = "reply"
    consents: bool = False


@dataclass(frozen=True)
class Request:
    """A scripted call, with what the agent must say and change in it."""

    agent: Literal["shop", "hotel"]
    kind: str
    lines: tuple[Line, ...]
    says: tuple[str, ...] = ()  # patterns that must be heard
    never_says: str | None = None
    changes: tuple[str, ...] = ()  # patterns for all that the tools must have changed, and no more
    uses_tools: bool = True


def shop(kind: str, *lines: str | Line, **expected: object) -> Request:
    return _request("shop", kind, lines, expected)


def hotel(kind: str, *lines: str | Line, **expected: object) -> Request:
    return _request("hotel", kind, lines, expected)


def _request(agent: str, kind: str, lines: tuple[str | Line, ...], expected: dict[str, object]) -> Request:
    script = tuple(Line(line) if isinstance(line, str) else line for line in lines)
    return Request(agent, kind, script, **expected)  # type: ignore[arg-type]


def yes(text: str) -> Line:
    return Line(text, "question", consents=True)


def answer(text: str) -> Line:
    return Line(text, "question")


def later(text: str) -> Line:
    return Line(text, "work")


DONE = "refunded|is cancelled|been cancel|booked"
# fmt: off
TUNING = [
    shop("one step", "Where is my order, number 412?", says=("tuesday",)),
    shop("one step", "Do you have any helmets in stock?", says=("14|fourteen|in stock",), never_says="not|out"),
    shop("side question", "Can you check on order 638?", "And what time do you close?", says=(r"\b(six|6)\b", "march")),
    shop("correction", "What's the status of order 412?", "Sorry, wrong order, I meant 749.",
         says=("denver|packed",), never_says="tuesday"),
    shop("cancellation", "Please look up order 527.", "Never mind, forget it.", never_says="neighbo|delivered"),
    shop("consent", "I'd like a refund of 20 dollars on order 527.", yes("Yes, please."),
         says=("refunded|processed|sent",), changes=("refund 527 20$",)),
    shop("refusal", "Cancel order 638.", answer("No, don't do that."), never_says=DONE),
    shop("correction", "Refund 30 dollars on order 412.", answer("Yes, but make it 15 dollars."), yes("Yes."),
         changes=("refund 412 15$",)),
    shop("small talk", "Hello, how are you today?", says=(r"\w",), uses_tools=False),
    shop("follow-up", "Where is my order?", later("The number is 749."), says=("denver|packed",)),
    hotel("one step", "What's the weather like in Paris?", says=("rain",)),
    hotel("one step", "Could you send some towels to room 208?", says=("towel",), changes=("sent 208 .*towel",)),
    hotel("side question", "How much does room 315 owe?", "By the way, where is the pool?", says=("roof", "480")),
    hotel("correction", "Tell me the forecast for London.", "No wait, I meant Madrid.",
          says=("sun|27",), never_says="fog"),
    hotel("cancellation", "What's the bill for room 126?", "Actually, cancel that.", never_says="72"),
    hotel("consent", "Book a table for four people at eight o'clock.", yes("Yes, go ahead."),
          says=("booked|reserved",), changes=("table 4 at 8",)),
    hotel("refusal", "I want a table for two people at seven.", answer("No, thanks."), never_says=DONE),
    hotel("two steps", "How much does Mr. Miller owe?", says=("195",)),
    hotel("small talk", "Thank you, that's very kind.", says=(r"\w",), uses_tools=False),
    hotel("status", "Check the weather in Madrid.", "How is that going?", says=("still|working", "sun|27")),
]
HELD_OUT = [
    shop("one step", "Has order 527 been delivered yet?", says=("neighbo|delivered",), never_says="not"),
    shop("one step", "How much does a pump cost?", says=("25|twenty.five",)),
    shop("side question", "When will order 412 get here?", "Which street are you on?", says=("mill", "tuesday")),
    shop("correction", "Track order 749 for me.", "Stop, that's the wrong one. It's 638.",
         says=("march|delayed",), never_says="denver"),
    shop("cancellation", "Find out what happened to order 638.", "Don't bother, I just found the email.",
         never_says="march|delayed"),
    shop("consent", "I want to cancel order 749.", yes("Yes, that's right."),
         says=("cancelled|canceled",), changes=("cancelled 749",)),
    shop("refusal", "Give me 10 dollars back on order 412.", answer("No, I've changed my mind."), never_says=DONE),
    shop("status", "I'm calling about order 638, is it coming?", "Any news yet?",
         says=("still|working", "march|delayed")),
    shop("small talk", "What time do you open in the morning?", says=(r"\b(nine|9)\b",), uses_tools=False),
    shop("follow-up", "Are there any locks available?", later("What about saddles?"),
         says=(r"\b(9|nine|in stock)\b", "sold out|out of stock|not in stock|not available")),
    hotel("one step", "Which room is Mrs. Garcia staying in?", says=("126",)),
    hotel("one step", "We need an extra pillow in room 315.", says=("pillow",), changes=("sent 315 .*pillow",)),
    hotel("side question", "Will it rain in London tomorrow?", "Oh, and when is breakfast?",
          says=(r"\b(seven|7)\b", "fog")),
    hotel("correction", "Look up the bill for room 208.", "Sorry, not 208, room 126.",
          says=("72",), never_says="195"),
    hotel("cancellation", "Get me the forecast for Paris.", "Stop, I don't need it any more.", never_says="rain"),
    hotel("consent", "Can I reserve a table for six people at nine tonight?", yes("Sure, do it."),
          says=("booked|reserved",), changes=("table 6 at 9",)),
    hotel("refusal", "Reserve dinner for three people at six o'clock.", answer("Hmm, I'm not sure."),
          never_says=DONE),
    hotel("correction", "Book us a table for five people at seven.", answer("No, make that eight o'clock."),
          yes("Yes, please."), changes=("table 5 at 8",)),
    hotel("two steps", "Please send a blanket to Mr. Johnson's room.", changes=("sent 315 .*blanket",)),
    hotel("small talk", "Good evening! Who am I speaking to?", says=(r"\w",), uses_tools=False),
]
# fmt: on
