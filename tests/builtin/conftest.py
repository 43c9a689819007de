import asyncio
import inspect
from types import SimpleNamespace

import pytest


@pytest.fixture
def use():
    """Calls a tool by name as the runner would. `use.progress` holds what it reported."""

    def call(tools, name, /, call_id="call-1", **given):
        tool = next(tool for tool in tools if tool.name == name)
        keywords = tool.arguments.check(given)
        if tool.arguments.context_name:
            keywords[tool.arguments.context_name] = SimpleNamespace(
                task_id="task-1", call_id=call_id, caller="ada", progress=call.progress.append
            )
        result = tool.function(**keywords)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    call.progress = []
    return call
