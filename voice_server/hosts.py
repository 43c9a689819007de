"""The hosts that an author allows a tool to reach."""

import re
from dataclasses import dataclass

HOST = re.compile(r"(\*\.)?([\w-]+(?:\.[\w-]+)*|\[[0-9a-f:]+\])(?::(\d{1,5}))?")
# Ends the browser tool's User-Agent, so that this server knows it behind any name, port or proxy.
OWN_BROWSER = "voice-server-browser"
USUAL_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}


@dataclass(frozen=True)
class Host:
    name: str  # in Punycode
    subdomains: bool
    port: int | None

    @classmethod
    def parse(cls, entry: str, owner: str) -> "Host":
        if not isinstance(entry, str) or not (match := HOST.fullmatch(entry.strip().lower())):
            raise ValueError(f"{owner}: write example.com, *.example.com or example.com:8080, not {entry!r}")
        name = match[2].strip("[]").encode("idna").decode()
        return cls(name, bool(match[1]), int(match[3]) if match[3] else None)

    def names(self, host: str) -> bool:
        return host.lower().endswith(f".{self.name}") if self.subdomains else host.lower() == self.name

    def admits(self, host: str, port: int, scheme: str | None = None) -> bool:
        """A proxy does not know the scheme, and so takes the usual port of any."""
        usual = [USUAL_PORTS[scheme]] if scheme else USUAL_PORTS.values()
        return self.names(host) and (port == self.port if self.port else port in usual)
