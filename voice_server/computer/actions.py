"""Actions as a model writes them and as a surface gets them, and the `Surface` protocol."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from voice_server.computer.screen import TICKED, TYPED_INTO, Item, Point, Refused, Screen

Verb = Literal["click", "type", "select", "keys", "scroll", "drag", "navigate", "wait"]
Where = (
    int | Annotated[str, Field(max_length=300)] | Annotated[list[float], Field(min_length=2, max_length=2)]
)
LONGEST_WAIT = 10.0
NAMED_KEYS = "Enter|Tab|Escape|Backspace|Delete|Space|Home|End|Page(Up|Down)|Arrow(Up|Down|Left|Right)|F[1-9]"
CHORD = re.compile(rf"((Control|Shift|Alt)\+)*({NAMED_KEYS}|[a-zA-Z0-9])")
MOST_KEYS = 20
LONGEST_IN_STEP = 80
DIRECTIONS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}


class Action(BaseModel):
    """One thing to do on the screen."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    do: Verb
    on: Where | None = Field(
        default=None, description="An element's number or exact name, or else see the rules."
    )
    to: Where | None = Field(default=None, description="Where a drag ends.")
    text: str = Field(
        default="",
        max_length=4000,
        description="To type, the option to select, keys such as 'Control+a Enter', up, down, left or right "
        "to scroll, an address or 'back' to navigate, or seconds to wait.",
    )
    secret: str = Field(default="", description="The name of a secret, to type instead of text.")
    expect: str = Field(default="", max_length=300, description="Words that will be on the page afterwards.")


def parse_action(fields: Any) -> Action:
    """Validate an action that a model wrote. Raise `Refused` with its first problems."""
    try:
        return Action.model_validate(fields)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc'][:1]))}: {each['msg']}" for each in error.errors()[:3])
        raise Refused(f"That is no valid action. {'; '.join(problems)}.") from None


@dataclass(frozen=True)
class ResolvedAction:
    """An action whose elements or points have been found on the screen."""

    action: Action
    on: Item | Point | None = None
    to: Item | Point | None = None

    @property
    def label(self) -> str:
        return _named(self.on, self.action.on)

    @property
    def step(self) -> str:
        """A short description for the log and the client, with no secret in it."""
        return self.in_words(_shortened, _shortened)

    def in_words(self, as_label: Callable[[str], str], as_value: Callable[[str], str]) -> str:
        """Describe the action, wording its labels and values with the given functions."""
        action, label = self.action, as_label(self.label)
        text = f"the secret {action.secret}" if action.secret else action.text and as_value(action.text)
        return {
            "click": f"clicking {label}",
            "type": f"typing {text} into {label}" if self.on else f"typing {text}",
            "select": f"choosing {text} for {label}",
            "keys": f"pressing {text}",
            "scroll": f"scrolling {text or 'down'}",
            "drag": f"dragging {label} to {as_label(_named(self.to, action.to))}",
            "navigate": "going back" if text == "back" else f"opening {text}",
            "wait": "waiting",
        }[action.do]

    @property
    def seconds(self) -> float:
        return min(float(self.action.text or 2), LONGEST_WAIT)

    def check(self) -> None:
        """Raise `Refused` if the action is incomplete or does not suit its element."""
        action, item = self.action, self.on if isinstance(self.on, Item) else None
        if action.do in ("click", "select", "drag") and not self.on:
            raise Refused(f"To {action.do}, say where in `on`.")
        if action.secret and action.do != "type":  # the question would be about something else
            raise Refused("A secret can only be typed.")
        if item and (item.is_text or "disabled" in item.states):
            raise Refused(f"{self.label} is {'only text' if item.is_text else 'disabled'}.")
        match action.do:
            case "type" if item and (item.options or item.role in (*TICKED, "link", "button")):
                raise Refused(f"{self.label} is a {item.role}. Text goes into a {TYPED_INTO[0]}.")
            case "type" if not item and re.search(r"[\x00-\x1f]", action.text):
                raise Refused("Use the action `keys` for Enter and Tab.")
            case "select" if not item or action.text not in item.options:
                raise Refused(f"Its options are: {', '.join(item.options[:30] if item else ()) or 'none'}.")
            case "keys" if not 0 < len(keys := action.text.split()) <= MOST_KEYS or not all(
                map(CHORD.fullmatch, keys)
            ):
                raise Refused(f"Give up to {MOST_KEYS} keys, such as 'Control+a ArrowDown Enter'.")
            case "scroll" if (action.text or "down") not in DIRECTIONS:
                raise Refused("Scroll up, down, left or right.")
            case "drag" if not self.to or (isinstance(self.to, Item) and self.to.is_text):
                raise Refused("To drag, say in `to` on which element or place it ends.")
            case "wait" if not re.fullmatch(r"([0-9]+(\.[0-9]+)?)?", action.text):
                raise Refused("To wait, give a number of seconds.")


class Surface(Protocol):
    """Something to look at and act on: a browser tab or a desktop.

    Each method ends in bounded time, and raises only `Refused`, `Broken`, `Unsayable` or what
    `DriverContext` raises.
    """

    @property
    def frame(self) -> bytes:
        """The newest JPEG of the screen, which is cheap to read."""

    async def look(self, *, picture: bool = False) -> Screen: ...

    async def visible_text(self) -> list[str]: ...

    async def question_for(self, action: ResolvedAction) -> str:
        """Return the question that the caller must agree to before the action, or ""."""

    async def do(self, action: ResolvedAction, agreed: str) -> None:
        """Perform the action and wait for the screen to settle. `agreed` is the question that got a yes."""


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_IN_STEP else f"{text[:LONGEST_IN_STEP]} and so on"


def _named(place: Item | Point | None, given: Where | None) -> str:
    if isinstance(place, Item):
        return place.whole_name or f"the {place.role}"
    return given if isinstance(given, str) else "the point {:.0f}, {:.0f}".format(*place or (0, 0))
