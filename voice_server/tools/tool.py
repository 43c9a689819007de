"""`@tool`, the check of a model's arguments, and toolsets."""

import inspect
import json
import math
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import (
    Annotated,
    Any,
    Generic,
    ParamSpec,
    Protocol,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
    overload,
    runtime_checkable,
)

from voice_server.tools.context import TaskContext, ToolContext
from voice_server.tools.question import check_template
from voice_server.tools.schemas import with_items

P = ParamSpec("P")
R = TypeVar("R")
TIMEOUT_SECONDS = 120.0
MAX_RESULT_CHARACTERS = 4000
Confirm = str | bool | Callable[..., str | bool | Awaitable[str | bool]]


class ToolError(Exception):
    """A tool's failure, whose message the model should read and can act on."""


class Arguments(Protocol):
    """A tool's parameters: their JSON schema, and the check of what a model gives for them."""

    @property
    def schema(self) -> dict[str, Any]: ...

    @property
    def context_name(self) -> str | None:
        """The keyword under which the function takes its context."""

    def check(self, given: dict[str, Any]) -> dict[str, Any]:
        """Return the keywords to call the function with. Raise `ToolError` for a mistake."""


class Signature:
    """The `Arguments` of a Python function, read from its type hints and its docstring.

    Its libraries are slow to import, so `import voice_server` leaves them until a tool is made.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        import docstring_parser
        from pydantic import ConfigDict, Field, PydanticUserError, create_model
        from pydantic.json_schema import GenerateJsonSchema

        class Untitled(GenerateJsonSchema):
            def field_title_should_be_set(self, schema: Any) -> bool:
                return False  # titles only repeat the names, and each costs tokens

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
        checks = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
        try:
            self._model = create_model("Arguments", __config__=checks, **fields)
            self.schema = with_items(self._model.model_json_schema(schema_generator=Untitled))
        except PydanticUserError as error:
            raise TypeError(f"{name}: a parameter's type has no JSON form: {error.message[:120]}") from None
        del self.schema["title"]

    def check(self, given: dict[str, Any]) -> dict[str, Any]:
        from pydantic import ValidationError

        try:
            checked = self._model.model_validate_json(json.dumps(given))
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
            raise ToolError(f"Invalid arguments. {'; '.join(problems)}.") from None
        return {str(field.alias): getattr(checked, key) for key, field in self._model.model_fields.items()}


def _is_context(hint: Any) -> bool:
    return any((get_origin(each) or each) in (ToolContext, TaskContext) for each in (hint, *get_args(hint)))


@dataclass(frozen=True, eq=False)
class Tool(Generic[P, R]):
    """A function that a model may use. Calling it from Python skips the checks and the consent."""

    function: Callable[P, R]
    name: str
    description: str
    arguments: Arguments
    confirm: Confirm = False
    timeout: float = TIMEOUT_SECONDS
    max_result: int = MAX_RESULT_CHARACTERS
    final: bool = False
    read_only: bool = False
    show_arguments: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ValueError(f"a tool's name is 1 to 64 ASCII letters, digits, _ or -, not {self.name!r}")
        for limit in ("timeout", "max_result"):
            if not isinstance(value := getattr(self, limit), int | float) or not 0 < value < math.inf:
                raise ValueError(f"{self.name}: {limit} must be a number above 0, not {value!r}")
        parameters = self.arguments.schema.get("properties", {})
        if callable(self.confirm):
            for name in (
                inspect.signature(self.confirm).parameters.keys() - parameters - {self.confirms_context}
            ):
                if inspect.signature(self.confirm).parameters[name].default is inspect.Parameter.empty:
                    raise TypeError(
                        f"{self.name}: confirm takes `{name}`, which is neither `ctx` nor a parameter"
                    )
        elif not isinstance(self.confirm, bool):
            check_template(self.name, self.confirm, parameters)

    @property
    def always_asks(self) -> bool:
        """Whether the caller is sure to hear all its arguments, and agree to them, before it runs."""
        return bool(self.confirm) and not callable(self.confirm)

    @property
    def confirms_context(self) -> str:
        """The keyword under which a `confirm` function may take the context."""
        return self.arguments.context_name or "ctx"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)


AnyTool = Tool[..., Any]


class Driver(Tool[..., Any]):
    """A tool that takes its task over: it asks the model itself, step by step, and hears the corrections."""


@runtime_checkable
class Toolset(Protocol):
    """Tools that share something, such as a connection. Both methods run on the server's event loop."""

    async def open(self) -> Sequence[AnyTool]:
        """Connect and return the tools. After a failure, this is called again before each task."""

    async def aclose(self) -> None:
        """Disconnect, when no call or task needs the tools any more. `open` may be called again later."""


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = ...,
    confirm: Confirm = ...,
    timeout: float = ...,
    max_result: int = ...,
    final: bool = ...,
    read_only: bool = ...,
    show_arguments: bool = ...,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    confirm: Confirm = False,
    timeout: float = TIMEOUT_SECONDS,
    max_result: int = MAX_RESULT_CHARACTERS,
    final: bool = False,
    read_only: bool = False,
    show_arguments: bool = False,
) -> Any:
    """Make a typed function, sync or async, a tool. The model sees its signature and docstring.

    Args:
        name: Instead of the function's.
        confirm: A question that the caller must hear and say yes to first, with `{argument}` for
            the real values. `True` makes one from the name and all arguments. A function, sync or async,
            takes any of the arguments and `ctx`, and returns the question, True, or False to ask nothing.
        timeout: Seconds that it may run.
        max_result: Characters of its result that the model gets.
        final: Its result, or its `ToolError`, is said as it is and ends the task, with no further thought.
        read_only: It changes nothing, so a caller who drops the request need not hear that it ran.
        show_arguments: The caller's page gets its arguments, in the `tool_started` event.
    """

    def decorate(function: Callable[..., Any]) -> AnyTool:
        if not callable(function):
            raise TypeError(f'@tool goes on a function; write @tool(confirm="...") for {function!r}')
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a tool returns its result and cannot yield; use ctx.progress on the way")
        called = name or getattr(function, "__name__", "")
        signature = Signature(called, function)
        options = confirm, timeout, max_result, final, read_only, show_arguments
        return Tool(function, called, signature.description, signature, *options)

    return decorate if function is None else decorate(function)


def flattened(items: Iterable[object]) -> tuple[AnyTool | Toolset, ...]:
    """Return an agent's `tools`, with nested lists opened and plain functions made tools."""
    found: list[AnyTool | Toolset] = []
    for item in items:
        if isinstance(item, Tool | Toolset):
            found.append(item)
        elif isinstance(item, list | tuple):
            found += flattened(item)
        elif callable(item) and not isinstance(item, type):
            found.append(tool(item))
        else:
            raise TypeError(f"tools holds functions and toolsets, not {item!r}")
    names = [item.name for item in found if isinstance(item, Tool)]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"two tools are named {twice}")
    return tuple(found)
