import asyncio
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from mcp.types import CallToolResult, ListToolsResult

from voice_server.builtin import mcp
from voice_server.builtin.mcp_connection import Connection, JsonArguments
from voice_server.builtin.mcp_result import text_of
from voice_server.errors import VoiceServerError
from voice_server.tools.tool import ToolError

SHOP = [sys.executable, str(Path(__file__).with_name("mcp_shop.py"))]


@pytest.fixture(params=["stdio", "http"])
def serve(request):
    """Makes the server available, again if it died, and returns its target."""
    processes = []
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            if request.param == "stdio":
                return SHOP
            processes.append(subprocess.Popen([*SHOP, str(listener.fileno())], pass_fds=[listener.fileno()]))
            return f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"

        yield serve
    for process in processes:
        process.kill()
        process.wait()


def test_tools_work_and_a_server_that_dies_mid_call_comes_back(serve, connect, use, tmp_path):
    tools = connect(serve(), confirm={"shop.add": "Add {a}?"})
    assert [tool.name for tool in tools] == ["shop_add", "pid", "refuse", "die", "hang"]
    assert [tool.confirm for tool in tools[:2]] == ["Add {a}?", False]
    assert (use(tools, "shop_add", a=1, b=2), use.progress) == ("3", ["adding"])
    with pytest.raises(ToolError, match=r"Invalid arguments.*'b' is a required"):
        use(tools, "shop_add", a=1)
    with pytest.raises(ToolError, match="Out of stock"):
        use(tools, "refuse")
    with pytest.raises(VoiceServerError, match="failed during die"):
        use(tools, "die", log=str(tmp_path / "log"))
    serve()
    assert use(tools, "shop_add", a=2, b=2) == "4"
    assert (tmp_path / "log").read_text() == "called\n"


@pytest.mark.parametrize(
    ("serve", "form"), [("stdio", "lines"), ("http", "events"), ("http", "json")], indirect=["serve"]
)
def test_a_large_result_is_shortened_before_this_process_parses_it(serve, form, connect, use, monkeypatch):
    monkeypatch.setenv("LARGE", form)
    tools = connect(serve(), env={"LARGE": form} if form == "lines" else None)
    text = use(tools, "export")
    assert text.startswith('[image: not shown]\nAll:\n{"rows": [{"id": 0}, {"id": 1}, ')
    assert text.endswith('"total": 60000}') and 50_000 < len(text) < 200_000
    assert use(tools, "shop_add", a=1, b=2) == "3"


def test_a_hung_or_killed_server_is_replaced_and_closing_ends_it(connect, use):
    tools = connect(SHOP, only=["pid", "hang"], timeout=1)
    assert len(tools) == 2
    pids = [use(tools, "pid")]
    with pytest.raises(VoiceServerError, match="no answer"):
        use(tools, "hang")
    pids.append(use(tools, "pid"))
    os.kill(int(pids[-1]), signal.SIGKILL)
    pids.append(use(tools, "pid"))
    asyncio.run(connect.opened[0].aclose())
    assert len(set(pids)) == 3 and not any(Path("/proc", pid).exists() for pid in pids)


def test_a_tool_that_its_server_marks_destructive_is_confirmed(connect):
    tools = connect(SHOP, env={"MARKED": "1"})
    assert {tool.name for tool in tools if tool.confirm} == {"wipe", "change", "muddled"}
    assert {tool.name for tool in tools if tool.read_only} == {"look"}


def test_the_author_can_word_or_waive_a_question_and_the_others_stay(connect):
    tools = connect(SHOP, env={"MARKED": "1"}, confirm={"wipe": "Wipe it?", "change": False, "look": True})
    asked = {tool.name: tool.confirm for tool in tools if tool.confirm}
    assert asked == {"wipe": "Wipe it?", "look": True, "muddled": True}


def test_only_the_log_names_a_server_that_fails_in_a_call(connect, use, tmp_path, caplog):
    (script := tmp_path / "orders.py").write_text(Path(SHOP[1]).read_text())
    tools = connect([sys.executable, str(script)])
    script.unlink()
    with pytest.raises(VoiceServerError, match="may or may not") as died:
        use(tools, "die", log=str(tmp_path / "log"))
    with pytest.raises(VoiceServerError, match="not available") as gone:
        use(tools, "pid")
    assert "orders.py" not in f"{died.value} {gone.value}" and caplog.text.count("orders.py") == 2


def test_a_misspelt_name_is_never_left_unguarded(connect):
    with pytest.raises(VoiceServerError, match=r"mcp_shop\.py: confirm names dye"):
        connect(SHOP, confirm=["dye"])


def test_a_failed_opening_names_the_server_and_no_secret_and_may_be_repeated(site, connect):
    with pytest.raises(VoiceServerError, match=site.host) as failure:
        connect(f"{site.url}/mcp?key=hunter2", headers={"authorization": "Bearer swordfish"})
    assert site.requests[0][1]["authorization"] == "Bearer swordfish"
    assert "hunter2" not in str(failure.value) and "swordfish" not in str(failure.value)
    with pytest.raises(VoiceServerError, match="not available"):
        asyncio.run(connect.opened[0].open())


def test_opening_a_missing_or_silent_program_fails(connect, monkeypatch):
    with pytest.raises(VoiceServerError, match="no-such-program is not available"):
        connect("no-such-program --flag")
    monkeypatch.setattr(mcp, "CONNECT_SECONDS", 0.3)
    with pytest.raises(VoiceServerError, match="no answer"):
        connect("sh -c 'cat >/dev/null; true'")


def test_a_remote_schema_is_not_fetched(site):
    with pytest.raises(VoiceServerError, match="schema"):
        JsonArguments({"properties": {"a": {"$ref": f"{site.url}/schema"}}}).check({"a": 1})
    assert site.requests == []


def test_names_that_clash_once_made_valid_stay_apart():
    assert mcp._valid_names(["a.b", "a_b", "a/b"]) == {"a_b": "a_b", "a.b": "a_b_2", "a/b": "a_b_3"}


def test_a_missing_sdk_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(VoiceServerError, match=r"pip install '\.\[mcp\]'"):
        mcp.mcp_server(SHOP)


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    ("blocks", "data", "read"),
    [
        ([text("The weather:")], {"degrees": 21}, 'The weather:\n{"degrees": 21}'),
        ([text("21")], {"degrees": 21}, '21\n{"degrees": 21}'),
        ([text('{"a": 1}')], {"a": 1, "b": "é"}, '{"a": 1}\n{"a": 1, "b": "é"}'),
        ([text("Found {2}.")], {"result": [1, 2]}, 'Found {2}.\n{"result": [1, 2]}'),
        ([{"type": "image", "data": "", "mimeType": "image/png"}], {"a": 1}, '[image: not shown]\n{"a": 1}'),
        ([], {"result": []}, '{"result": []}'),
        ([text("[" * 100_000)], {"a": 1}, "[" * 100_000 + '\n{"a": 1}'),
    ],
    ids=range(7),
)
def test_structured_content_follows_text_that_lacks_it(blocks, data, read):
    assert text_of(CallToolResult.model_validate({"content": blocks, "structuredContent": data})) == read


@pytest.mark.parametrize(
    ("texts", "data"),
    [
        (["Here:", '{\n "b": 2,\n "a": "\\u00e9"\n}'], {"a": "é", "b": 2}),
        (['Found: {"a":1}.'], {"a": 1}),
        (["3"], {"result": 3}),
        (["3"], {"result": "3"}),
        (["tea", '{"a": 1}'], {"result": ["tea", {"a": 1}]}),
        (["[1, 2]"], {"result": [1, 2]}),
        (["A whole file."], {"content": "A whole file."}),
        (["Saved."], {}),
        (["Saved."], None),
    ],
)
def test_structured_content_that_the_text_holds_is_not_repeated(texts, data):
    result = CallToolResult.model_validate({"content": [*map(text, texts)], "structuredContent": data})
    assert text_of(result) == "\n".join(texts)


def test_the_model_gets_the_data_beside_a_caption(connect, use):
    assert use(connect(SHOP, env={"MARKED": "1"}), "stock") == 'In stock:\n{"tea": 4}'


def test_a_tool_that_runs_only_as_a_task_is_not_offered(connect, monkeypatch, caplog):
    async def tools(self):
        listed = [
            {"name": need, "inputSchema": {"type": "object"}, "execution": {"taskSupport": need}}
            for need in ("required", "optional")
        ]
        return ListToolsResult.model_validate({"tools": listed}).tools

    monkeypatch.setattr(Connection, "tools", tools)
    assert [tool.name for tool in connect(SHOP)] == ["optional"] and "required of" in caplog.text
