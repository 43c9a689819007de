"""Finds a page's forms, and fills one in from the caller's words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from voice_server.computer.actions import Action
from voice_server.computer.planner import STOP_WORDS, Ask, Plan, keywords
from voice_server.computer.screen import TICKED, Item, Screen
from voice_server.computer.small_planner.request import Request
from voice_server.tasks.driver_context import DriverContext

MOST_FIELDS, MOST_OPTIONS = 12, 40
FILL = 'Fill in the form from the request. Copy the request\'s own words. Use "" where it says nothing.'
AGAINST = re.compile(r"\b(no|not|without|off|stop|disable|untick|uncheck|don't)\b")
SEARCH = re.compile(r"search|find|filter", re.IGNORECASE)


@dataclass(frozen=True)
class Form:
    """A run of fields, and a button that sends them."""

    fields: tuple[Item, ...]
    button: Item | None

    @property
    def is_search(self) -> bool:
        first = self.fields[0]
        names = f"{first.role} {first.name} {self.button.name if self.button else ''}"
        return len(self.fields) == 1 and not first.options and bool(SEARCH.search(names))

    @property
    def words(self) -> str:
        labels = ", ".join(_label(field) for field in self.fields[:MOST_FIELDS])
        return f"{self.fields[0].context}: {self.button.name if self.button else ''} ({labels})"

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.fields)


def forms_on(screen: Screen) -> list[Form]:
    """Return the forms of a screen, one for each button that sends it.

    The accessibility tree leaves most forms out, so a form is taken to be a run of fields up to a button.
    """
    forms, fields = [], list[Item]()
    last_submit = max((at for at, item in enumerate(screen.items) if "submits" in item.states), default=0)
    for at, item in enumerate(screen.items):
        ends = item.role == "button" and ("submits" in item.states or at > last_submit)
        if item.role == "searchbox" and fields:
            forms.append(Form(tuple(fields), None))
            fields = []
        if item.is_field and "disabled" not in item.states:
            fields.append(item)
        elif not fields and "submits" in item.states and forms and forms[-1].button == screen.items[at - 1]:
            forms.append(Form(forms[-1].fields, item))
        elif fields and (ends or fields[0].role == "searchbox"):
            forms.append(Form(tuple(fields), item if ends else None))
            fields = []
    return [*forms, *([Form(tuple(fields), None)] if fields else [])]


def plan_login(screen: Screen, secrets: Sequence[str]) -> Plan | None:
    """Return a plan to log in, if each field of a form is named like one of the secrets."""
    for form in forms_on(screen):
        typed = [field for field in form.fields if field.role not in TICKED]
        names = [_secret_for(field, secrets) for field in typed]
        if typed and all(names) and form.button:
            actions = [
                Action(do="type", on=screen.number_of(field), secret=name)
                for field, name in zip(typed, names, strict=True)
            ]
            return Plan([*actions, Action(do="click", on=screen.number_of(form.button))])
    return None


def plan_search(screen: Screen, request: Request) -> Plan | None:
    """Return a plan to search for the request's names or last words, if the page has a search box."""
    boxes = (form for form in forms_on(screen) if form.is_search)
    if not (form := next(boxes, None)):
        return None
    words = [word for word in re.findall(r"[\w@.-]*\w", request.text) if word.lower() not in STOP_WORDS]
    names = [word for word in words[1:] if not word.islower()]
    box = screen.number_of(form.fields[0])
    typing = Action(do="type", on=box, text=" ".join(names or words[-2:]))
    return Plan([typing, Action(do="keys", on=box, text="Enter")])


async def plan_filling(form: Form, screen: Screen, request: Request, driver: DriverContext) -> Plan | Ask:
    """Return a plan to fill in the form, or a question if a required value is missing.

    Options that the request names outright are chosen without the model. Only values that the request holds
    are typed.
    """
    fields = form.fields[:MOST_FIELDS]
    values = {field: _named_in(request.text, field.options) for field in fields if field.options}
    counts, numbers = [f for f in fields if f.role == "spinbutton"], re.findall(r"\b\d+\b", request.text)
    if len(counts) == len(numbers) == 1:
        values[counts[0]] = numbers[0]
    asked = {
        _label(field): field
        for field in fields
        if field.role not in (*TICKED, "listbox") and not values.get(field)
    }
    if asked:
        properties = {label: _schema_of(field) for label, field in asked.items()}
        schema = {
            "type": "object",
            "properties": properties,
            "required": [*asked],
            "additionalProperties": False,
        }
        text = f"Form fields: {', '.join(asked)}\nRequest: {request.text}"
        filled = await driver.judge(FILL, text, schema)
        for label, field in asked.items():
            value = str(filled.get(label, "")).strip()
            again = value in values.values() and not re.search("confirm|again|repeat", label.lower())
            values[field] = value if not again and _is_grounded(value, field, request.text) else ""
    actions = []
    for field in fields:
        on, value = screen.number_of(field), values.get(field, "")
        if field.role in TICKED:
            actions += [Action(do="click", on=on)] * _must_toggle(field, fields, request.text)
        elif value and value != field.value:
            actions.append(Action(do="select" if field.options else "type", on=on, text=value))
        elif "required" in field.states and not field.value:
            return Ask(f"What shall I put for {_label(field).lower()}?")
    return Plan(actions)


def _label(field: Item) -> str:
    return field.name.strip(" :*")[:40] or field.role


def _secret_for(field: Item, secrets: Sequence[str]) -> str:
    label = re.sub(r"[\W_]", "", field.name.lower())
    return next((name for name in secrets if re.sub(r"[\W_]", "", name.lower()) == label), "")


def _schema_of(field: Item) -> dict[str, Any]:
    if field.options:
        return {"enum": ["", *field.options[:MOST_OPTIONS]]}
    return (
        {"type": "string", "pattern": "^[0-9.]{0,9}$"} if field.role == "spinbutton" else {"type": "string"}
    )


def _named_in(text: str, options: Sequence[str]) -> str:
    """Return the one option that the text names. Several, as with "from" and "to", are left to the model."""
    named = [option for option in options if (words := keywords(option)) and words <= keywords(text)]
    return named[0] if len(named) == 1 else ""


def _is_grounded(value: str, field: Item, text: str) -> bool:
    """Return whether a value that the model gave comes from the caller's words."""
    words, said = keywords(value), keywords(text)
    if field.options:
        return value in field.options and len(words & said) >= max(len(words) / 2, 1)
    return bool(words) and len(words - said) <= len(words) // 4 and not words <= keywords(field.name)


def _must_toggle(box: Item, fields: Sequence[Item], text: str) -> bool:
    """Return whether a checkbox, switch or radio button needs a click to match the request."""
    others = {word for field in fields if field is not box for word in keywords(field.name)}
    distinctive = (keywords(box.name) - others) & keywords(text)
    if not distinctive:
        return "required" in box.states and box.role != "radio" and "checked" not in box.states
    clauses = re.split(r"[,.;]|\b(?:and|but)\b", text.lower())
    unwanted = any(AGAINST.search(clause) for clause in clauses if distinctive & keywords(clause))
    return unwanted == ("checked" in box.states) and not (unwanted and box.role == "radio")
