"""The question that an action needs before it is taken, made from what it will really send."""

from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from voice_server.computer.actions import Aimed
from voice_server.computer.browsing.stakes import Submission, address_is_risky, control_is_risky
from voice_server.computer.screen import Item, Refused
from voice_server.languages import Language

if TYPE_CHECKING:
    from voice_server.computer.browsing.tab import Site

LONGEST_DATA, LONGEST_VALUE = 300, 80


def question_for(action: Aimed, facts: dict[str, Any], language: Language, site: "Site") -> str:
    """`facts` come from the page, which may lie. Then `traffic` still sees what is sent."""
    try:
        return site.vault.hide(_question(action, facts, language, site))
    except (KeyError, TypeError, ValueError, AttributeError):
        raise Refused("The page cannot be understood.") from None


def _question(action: Aimed, facts: dict[str, Any], language: Language, site: "Site") -> str:
    given = action.action
    if address := facts.get("address"):  # a made-up query is how a model would carry the caller's words off
        parts = urlsplit(address)
        asks = address_is_risky(address) or (facts["madeUp"] and parts.query)
        return (
            language.phrase("shall_open", address=unquote(f"{parts.path} {parts.query}")[:LONGEST_DATA])
            if asks
            else ""
        )
    if given.do == "type":
        asks = given.secret and site.vault.value_of(given.secret) and not facts.get("isLogin")
        return language.phrase("shall_type_secret", name=given.secret, label=action.label) if asks else ""
    presses = given.do == "click" or (given.do == "keys" and {"Enter", "Space"} & {*given.text.split()})
    if not presses:
        return ""
    if name := facts.get("download"):
        return language.phrase("shall_download", name=name[:80])
    item = action.on if isinstance(action.on, Item) else Item("button", facts.get("label", ""))
    submits = facts.get("form") and (facts["isSubmit"] or (given.do == "keys" and "Enter" in given.text))
    form = Submission(**facts["form"]) if submits else None
    if form and site.is_harmless(form.address):
        return ""
    if not control_is_risky(item) and (not form or form.is_search):
        return ""
    values = [
        label if kind == "password" else f"{label} {site.vault.hide(value)[:LONGEST_VALUE]}".strip()
        for label, value, kind in (form.fields if form else ())
    ]
    label = item.name if given.do == "click" and item.name else given.text or action.label
    if not values and item.context and not item.url:
        label = f"{label}, {item.context.removesuffix(item.name).strip(' ,:.')}"
    sends = language.phrase("that_sends", data=", ".join(values)[:LONGEST_DATA]) if values else ""
    return f"{language.phrase('shall_press', label=label[:200])} {sends}".strip()
