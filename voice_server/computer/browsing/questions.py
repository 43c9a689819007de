"""The question that an action needs before it is taken, made from what it will really send."""

from typing import TYPE_CHECKING, Any

from voice_server.computer.actions import Aimed
from voice_server.computer.browsing.sending import Field, Sending, fields_of_query
from voice_server.computer.browsing.stakes import Submission, address_is_risky, control_is_risky
from voice_server.computer.screen import Item, Refused
from voice_server.tools.wording import Unsayable

if TYPE_CHECKING:
    from voice_server.computer.browsing.tab import Site


def question_for(action: Aimed, facts: dict[str, Any], sending: Sending, site: "Site") -> str:
    """`facts` come from the page, which may lie. Then `traffic` still sees what is sent."""
    try:
        question, fields = _question(action, facts, sending, site)
        sending.note_told(fields)
        return f"{question} {sending.sentence(fields)}".strip()
    except Unsayable:
        raise
    except (KeyError, TypeError, ValueError, AttributeError):
        raise Refused("The page cannot be understood.") from None


def _question(
    action: Aimed, facts: dict[str, Any], sending: Sending, site: "Site"
) -> tuple[str, list[Field]]:
    given, reader, phrase = action.action, sending.reader, sending.reader.language.phrase
    if address := facts.get("address"):  # a made-up query is how a model would carry the caller's words off
        fields = fields_of_query(address, "text" if facts["madeUp"] else "hidden")
        asks = address_is_risky(address) or (facts["madeUp"] and fields)
        return (phrase("shall_open", address=sending.address(address)), fields) if asks else ("", [])
    if given.do == "type":
        sending.note_typed(
            given.text, facts.get("name", ""), is_secret=bool(given.secret or facts.get("isPassword"))
        )
        if not given.secret or not site.vault.value_of(given.secret) or facts.get("isLogin"):
            return "", []
        return phrase(
            "shall_type_secret", name=reader.label(given.secret), label=reader.label(action.label)
        ), []
    if given.do != "click" and not (given.do == "keys" and {"Enter", "Space"} & {*given.text.split()}):
        return "", []
    if name := facts.get("download"):
        return phrase("shall_download", name=reader.value(name)), []
    return _about_pressing(action, facts, sending, site)


def _about_pressing(
    action: Aimed, facts: dict[str, Any], sending: Sending, site: "Site"
) -> tuple[str, list[Field]]:
    given, reader, form = action.action, sending.reader, None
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
    return reader.language.phrase("shall_press", label=reader.label(label)), [*fields, *query]
