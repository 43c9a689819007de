"""`@tool`, and sets of tools that need a start and an end."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, overload, runtime_checkable

from voice_server.tools.question import check_template

P = ParamSpec("P")
R = TypeVar("R")
TIMEOUT_SECONDS = 120.0
MAX_RESULT_CHARACTERS = 4000


class ToolError(Exception):
    """Raise it in a tool for a failure that the model should read and can act on."""


class Arguments(Protocol):
    @property
    def schema(self) -> dict[str, Any]: ...

    @property
    def context_name(self) -> str | None:
        """The keyword under which the function takes its context."""

    def check(self, given: dict[str, Any]) -> dict[str, Any]:
        """The keywords to call the function with. Raises `ToolError` for a mistake."""


@dataclass(frozen=True, eq=False)
class Tool(Generic[P, R]):
    """Calling it calls the plain function, with no checks and no consent."""

    function: Callable[P, R]
    name: str
    description: str
    arguments: Arguments
    confirm: str | bool = False
    timeout: float = TIMEOUT_SECONDS
    max_result: int = MAX_RESULT_CHARACTERS
    final: bool = False
    read_only: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ValueError(f"a tool's name is 1 to 64 ASCII letters, digits, _ or -, not {self.name!r}")
        for limit in ("timeout", "max_result"):
            if not isinstance(value := getattr(self, limit), int | float) or not 0 < value < math.inf:
                raise ValueError(f"{self.name}: {limit} must be a number above 0, not {value!r}")
        if not isinstance(self.confirm, bool):
            check_template(self.name, self.confirm, self.arguments.schema.get("properties", {}))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)


AnyTool = Tool[..., Any]


class Driver(Tool[..., Any]):
    """A tool that takes its task over: it asks the model itself, step by step, and hears the corrections."""


@runtime_checkable
class Toolset(Protocol):
    """Tools that share something, such as a connection. Both methods run on the server's event loop."""

    async def open(self) -> Sequence[AnyTool]:
        """Called at start-up, and before each later task until it has succeeded."""

    async def aclose(self) -> None: ...


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = ...,
    confirm: str | bool = ...,
    timeout: float = ...,
    max_result: int = ...,
    final: bool = ...,
    read_only: bool = ...,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    confirm: str | bool = False,
    timeout: float = TIMEOUT_SECONDS,
    max_result: int = MAX_RESULT_CHARACTERS,
    final: bool = False,
    read_only: bool = False,
) -> Any:
    """Makes a typed function, sync or async, a tool. The model sees its signature and docstring.

    Args:
        name: Instead of the function's.
        confirm: A question that the caller must hear and say yes to first, with `{argument}` for
            the real values. `True` makes one from the name and all arguments.
        timeout: Seconds that it may run.
        max_result: Characters of its result that the model gets.
        final: Its result, or its `ToolError`, is said as it is and ends the task, with no further thought.
        read_only: It changes nothing, so a caller who drops the request need not hear that it ran.
    """

    def decorate(function: Callable[..., Any]) -> AnyTool:
        from voice_server.tools.signature import Signature  # pydantic is slow to import

        if not callable(function):
            raise TypeError(f'@tool goes on a function; write @tool(confirm="...") for {function!r}')
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a tool returns its result and cannot yield; use ctx.progress on the way")
        called = name or getattr(function, "__name__", "")
        signature = Signature(called, function)
        options = confirm, timeout, max_result, final, read_only
        return Tool(function, called, signature.description, signature, *options)

    return decorate if function is None else decorate(function)


def flattened(items: Iterable[object]) -> tuple[AnyTool | Toolset, ...]:
    """An agent's `tools`, with nested lists opened and plain functions made tools."""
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
