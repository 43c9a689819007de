"""An event with its times and decisions, and nothing that anybody said."""

from dataclasses import fields, replace

from voice_server.journal.events import Event

# By what is kept, so that a new field is left out until it is named here.
KEPT = frozenset(
    (
        *(
            "pipeline",
            "transport",
            "reason",
            "state",
            "stage",
            "stages",
            "policy",
            "source",
            "intent",
            "away",
        ),
        *("route", "task", "status", "action", "tool", "outcome", "approval", "consent", "role", "call"),
    )
)


def wordless(event: Event) -> Event:
    values = {field.name: getattr(event, field.name) for field in fields(event) if field.name not in KEPT}
    blanks = {name: type(value)() for name, value in values.items() if isinstance(value, str | dict | tuple)}
    return replace(event, **blanks)  # type: ignore[arg-type]
