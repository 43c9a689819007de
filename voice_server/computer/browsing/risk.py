"""Guesses from their words which controls, addresses and forms have consequences.

These words only add questions. Whatever a control is called, `RequestGuard` judges what it really sends.
"""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote, urlsplit

from voice_server.computer.browsing.fields import Field
from voice_server.computer.screen import Item

PAYING = "buy|pay|purchase|donate|transfer|kaufen|bezahlen|comprar|pagar|acheter|payer"
DELETING = "delete|remove|erase|destroy|wipe|unsubscribe|löschen|eliminar|borrar|supprimer"
RISKY_VERBS = f"{PAYING}|{DELETING}|send|confirm|senden|enviar|envoyer"
# As an address or a link, these more often name the page with the form.
AMBIGUOUS_VERBS = (
    "book|order|checkout|reserve|cancel|subscribe|submit|approve|publish|post|save|download|renew"
)
FILES = re.compile(r"\.(png|jpe?g|gif|svg|webp|ico|css|js|woff2?)$")


@dataclass(frozen=True)
class Submission:
    """What pressing a control would send."""

    method: str
    address: str
    fields: list[Field]

    @property
    def is_search(self) -> bool:
        personal = any(each.kind in ("password", "email", "tel", "textarea", "file") for each in self.fields)
        return self.method == "get" and not personal and not address_is_risky(f"{self.address}?_")


def control_is_risky(item: Item) -> bool:
    """Return whether a control's name or address suggests paying, deleting, sending or the like."""
    if item.is_field:
        return False
    if item.url:
        return bool(re.match(rf"\W*({RISKY_VERBS})\b", item.name.lower())) or address_is_risky(item.url)
    return bool(
        re.search(rf"\b({RISKY_VERBS}|{AMBIGUOUS_VERBS})\b|购买|支付|删除|发送|提交", item.name.lower())
    )


def address_is_risky(url: str) -> bool:
    """Return whether an address's path or query names an action with consequences."""
    parts = urlsplit(url.lower())
    verbs = f"{RISKY_VERBS}|{AMBIGUOUS_VERBS}" if parts.query else RISKY_VERBS
    pieces = [*unquote(parts.path).split("/"), *(word for pair in parse_qsl(parts.query) for word in pair)]
    return not FILES.search(parts.path) and any(
        re.fullmatch(rf"({verbs})([-_.]\w+)?", each) for each in pieces
    )


def exceeds_consent(agreed: str, url: str) -> bool:
    """Return whether the address pays or deletes, though the agreed question spoke of no such thing."""
    path = re.sub(r"[\W_]", " ", unquote(urlsplit(url).path).lower())
    paying = f"{PAYING}|book|order|checkout|reserve|renew"
    return any(
        re.search(rf"\b({verbs})\b", path) and not re.search(rf"\b({words})", agreed.lower())
        for verbs, words in ((PAYING, paying), (DELETING, f"{DELETING}|cancel"))
    )
