"""Which controls, addresses and forms have consequences, as far as that shows before they are used.

These words only add questions. Whatever a page is called, what it really sends is judged in `traffic`.
"""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote, urlsplit

from voice_server.computer.browsing.sending import Field
from voice_server.computer.screen import Item

PAYING = "buy|pay|purchase|donate|transfer|kaufen|bezahlen|comprar|pagar|acheter|payer"
DELETING = "delete|remove|erase|destroy|wipe|unsubscribe|löschen|eliminar|borrar|supprimer"
DEEDS = f"{PAYING}|{DELETING}|send|confirm|senden|enviar|envoyer"
# As an address or a link, these more often name the page with the form.
MAYBE_DEEDS = "book|order|checkout|reserve|cancel|subscribe|submit|approve|publish|post|save|download|renew"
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
    if item.is_field:
        return False
    if item.url:
        return bool(re.match(rf"\W*({DEEDS})\b", item.name.lower())) or address_is_risky(item.url)
    return bool(re.search(rf"\b({DEEDS}|{MAYBE_DEEDS})\b|购买|支付|删除|发送|提交", item.name.lower()))


def address_is_risky(url: str) -> bool:
    parts = urlsplit(url.lower())
    verbs = f"{DEEDS}|{MAYBE_DEEDS}" if parts.query else DEEDS
    pieces = [*unquote(parts.path).split("/"), *(word for pair in parse_qsl(parts.query) for word in pair)]
    return not FILES.search(parts.path) and any(
        re.fullmatch(rf"({verbs})([-_.]\w+)?", each) for each in pieces
    )


def goes_beyond(agreed: str, url: str) -> bool:
    """A yes to sending a message is no yes to paying or deleting."""
    path = re.sub(r"[\W_]", " ", unquote(urlsplit(url).path).lower())
    paying = f"{PAYING}|book|order|checkout|reserve|renew"
    return any(
        re.search(rf"\b({deeds})\b", path) and not re.search(rf"\b({words})", agreed.lower())
        for deeds, words in ((PAYING, paying), (DELETING, f"{DELETING}|cancel"))
    )
