"""A function's signature and docstring as a JSON schema, and the check of a model's arguments against it."""

import inspect
import json
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from voice_server.tools.context import TaskContext, ToolContext
from voice_server.tools.tool import ToolError

CHECKS = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # titles only repeat the names, and each costs tokens


class Signature:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        doc = docstring_parser.parse(inspect.getdoc(function) or "")
        self.description = " ".join((doc.description or name.replace("_", " ")).split())
        self.context_name: str | None = None
        notes = {parameter.arg_name: parameter.description for parameter in doc.params}
        try:
            hints = get_type_hints(inspect.unwrap(getattr(function, "func", function)), include_extras=True)
        except NameError as error:
            raise TypeError(f"{name}: an annotation cannot be read: {error}") from None
        fields: dict[str, Any] = {}
        for parameter in inspect.signature(function).parameters.values():
            hint = hints.get(parameter.name)
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"{name}: a model gives arguments by name, so `{parameter}` cannot be used")
            if _is_context(hint) or (hint is None and parameter.name == "ctx"):
                self.context_name = parameter.name
            elif hint is None:
                raise TypeError(f"{name}: `{parameter.name}` needs a type, such as `{parameter.name}: str`")
            else:
                note = notes.get(parameter.name)
                # By alias, so that a parameter may have any name, even one that pydantic keeps for itself.
                field = Field(alias=parameter.name, **({"description": note} if note else {}))  # type: ignore[call-overload]
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"field_{len(fields)}"] = Annotated[hint, field], default
        try:
            self._model = create_model("Arguments", __config__=CHECKS, **fields)
            self.schema: dict[str, Any] = self._model.model_json_schema(schema_generator=_Untitled)
        except PydanticUserError as error:
            raise TypeError(f"{name}: a parameter's type has no JSON form: {error.message[:120]}") from None
        del self.schema["title"]

    def check(self, given: dict[str, Any]) -> dict[str, Any]:
        try:
            checked = self._model.model_validate_json(json.dumps(given))
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
            raise ToolError(f"Invalid arguments. {'; '.join(problems)}.") from None
        return {str(field.alias): getattr(checked, key) for key, field in self._model.model_fields.items()}


def _is_context(hint: Any) -> bool:
    return any((get_origin(each) or each) in (ToolContext, TaskContext) for each in (hint, *get_args(hint)))
