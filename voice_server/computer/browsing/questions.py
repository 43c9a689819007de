"""Builds the question that an action needs before it is taken, from what it will send."""

from typing import Any

from voice_server.computer.actions import ResolvedAction
from voice_server.computer.browsing.fields import Field, FieldTracker, fields_of_query
from voice_server.computer.browsing.risk import Submission, address_is_risky, control_is_risky
from voice_server.computer.browsing.site import Site
from voice_server.computer.screen import Item, Refused
from voice_server.tools.wording import Unsayable


def question_for(action: ResolvedAction, facts: dict[str, Any], tracker: FieldTracker, site: Site) -> str:
    """Return the question to ask before the action, or "" if it needs no consent.

    `facts` come from the page, which may lie. `RequestGuard` still sees what is really sent.
    """
    try:
        question, fields = _question(action, facts, tracker, site)
        tracker.note_told(fields)
        return f"{question} {tracker.sentence(fields)}".strip()
    except Unsayable:
        raise
    except (KeyError, TypeError, ValueError, AttributeError):
        raise Refused("The page cannot be understood.") from None


def _question(
    action: ResolvedAction, facts: dict[str, Any], tracker: FieldTracker, site: Site
) -> tuple[str, list[Field]]:
    given, wording, phrase = action.action, tracker.wording, tracker.wording.language.phrase
    if address := facts.get("address"):  # a made-up query is how a model would carry the caller's words off
        fields = fields_of_query(address, "text" if facts["madeUp"] else "hidden")
        asks = address_is_risky(address) or (facts["madeUp"] and fields)
        return (phrase("shall_open", address=tracker.address(address)), fields) if asks else ("", [])
    if given.do == "type":
        tracker.note_typed(
            given.text, facts.get("name", ""), is_secret=bool(given.secret or facts.get("isPassword"))
        )
        if not given.secret or not site.secret_store.value_of(given.secret) or facts.get("isLogin"):
            return "", []
        return phrase(
            "shall_type_secret", name=wording.label(given.secret), label=wording.label(action.label)
        ), []
    if given.do != "click" and not (given.do == "keys" and {"Enter", "Space"} & {*given.text.split()}):
        return "", []
    if name := facts.get("download"):
        return phrase("shall_download", name=wording.value(name)), []
    return _about_pressing(action, facts, tracker, site)


def _about_pressing(
    action: ResolvedAction, facts: dict[str, Any], tracker: FieldTracker, site: Site
) -> tuple[str, list[Field]]:
    given, wording, form = action.action, tracker.wording, None
    item = action.on if isinstance(action.on, Item) else Item("button", facts.get("label", ""))
    if (found := facts.get("form")) and (facts["isSubmit"] or (given.do == "keys" and "Enter" in given.text)):
        form = Submission(found["method"], found["address"], [Field(*each) for each in found["fields"]])
    if form and site.is_harmless(form.address):
        return "", []
    if not control_is_risky(item) and (not form or form.is_search):
        return "", []
    fields = form.fields if form else []
    label = item.whole_name if given.do == "click" and item.name else given.text or action.label
    if all(each.kind == "hidden" for each in fields) and item.context and not item.url:
        label = f"{label}, {item.whole_context.removesuffix(item.whole_name).strip(' ,:.')}".removesuffix(
            ", "
        )
    query = fields_of_query(item.url) if not form else fields_of_query(form.address) * (form.method != "get")
    query = [each for each in query if each not in fields]
    return wording.language.phrase("shall_press", label=wording.label(label)), [*fields, *query]
