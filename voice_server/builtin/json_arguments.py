"""Checks a model's arguments against a JSON schema that another program wrote."""

from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from voice_server.errors import VoiceServerError
from voice_server.tools.tool import ToolError


class JsonArguments:
    def __init__(self, schema: dict[str, Any]) -> None:
        self.schema: dict[str, Any] = {"type": "object", "properties": {}, **schema}
        self.context_name = "<context>"  # not an identifier, so no real parameter has this name
        # With an empty registry, a `$ref` to a URL or a file is never fetched.
        self._validator = validator_for(schema, Draft202012Validator)(self.schema, registry=Registry())

    def check(self, given: dict[str, Any]) -> dict[str, Any]:
        try:
            errors = list(islice(self._validator.iter_errors(given), 5))
        except Unresolvable:
            raise VoiceServerError("The tool's schema refers to a document that it does not hold.") from None
        if errors:
            problems = (": ".join([*map(str, error.absolute_path), error.message[:200]]) for error in errors)
            raise ToolError(f"Invalid arguments. {'; '.join(problems)}.")
        return dict(given)
