"""What a surface shows at one moment, and the errors that it raises."""

from collections.abc import Sequence
from dataclasses import dataclass

Point = tuple[float, float]
SIZE = 1280, 800
TYPED_INTO = ("textbox", "searchbox", "spinbutton", "combobox", "slider")
TICKED = ("checkbox", "radio", "switch")


class Refused(Exception):
    """An action did not run, or did not work. The model reads the message."""


class Broken(Exception):
    """The surface cannot be used any more. The caller hears the message."""


@dataclass(frozen=True)
class Item:
    """A control, or a line of text."""

    role: str
    name: str
    context: str = ""  # the row, card or heading that it belongs to
    value: str = ""
    url: str = ""
    options: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    ref: str = ""  # by which its surface finds it again
    box: tuple[float, float, float, float] | None = None
    name_cut: str = ""  # the ends that are too long for a model's list, and that a question still says
    context_cut: str = ""

    @property
    def whole_name(self) -> str:
        return self.name + self.name_cut

    @property
    def whole_context(self) -> str:
        return self.context + self.context_cut

    @property
    def is_text(self) -> bool:
        return not self.ref

    @property
    def is_field(self) -> bool:
        return self.role in (*TYPED_INTO, *TICKED) or bool(self.options)

    @property
    def meaning(self) -> tuple[str, ...]:
        """What must stay the same between looking and acting. A "Buy" means the row that it is in."""
        return self.role, self.whole_name, self.url, "" if self.is_field or self.url else self.whole_context

    @property
    def words(self) -> str:
        """The name, after its context unless it already holds that."""
        return f"{self.context}: {self.name}" if self.context not in self.name else self.name


@dataclass(frozen=True)
class Screen:
    """A page or desktop at one moment."""

    url: str = ""
    title: str = ""
    items: Sequence[Item] = ()  # an item's number is its place here, from 1
    picture: bytes = b""  # a JPEG, for a model that sees
    trouble: str = ""

    @property
    def texts(self) -> list[str]:
        return [f"{item.name} {item.value}".strip() for item in self.items]

    def number_of(self, item: Item) -> int:
        return self.items.index(item) + 1

    def new_items_since(self, earlier: "Screen") -> list[Item]:
        """Return the items that have appeared or changed since an earlier screen."""
        known = {(item.name, item.value, item.states) for item in earlier.items}
        return [item for item in self.items if (item.name, item.value, item.states) not in known]
