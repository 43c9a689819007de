"""What a caller changes through `workspace` or `sandbox` is that caller's alone, and both show it alike."""

import asyncio
import shutil
from functools import partial

import pytest
from scenarios import virtual
from tooled import Shop, until

from voice_server import builtin, testing
from voice_server.builtin import sandbox, workspace
from voice_server.errors import VoiceServerError
from voice_server.tools.tool import ToolError, flattened

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
AUTHORS = {"menu.txt": "fish\n", "rules/hours.txt": "six\n", "rules/pets.txt": "none\n"}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "shop" / "a, b:c 'd'").joinpath("rules").mkdir(parents=True)
    for path, text in AUTHORS.items():
        (folder / path).write_text(text)
    return folder


@pytest.fixture
def files(folder, use):
    return partial(use, workspace(folder, write=True))


@pytest.fixture
def start(folder, use):
    opened = []

    def start(**options):
        opened.append(toolset := sandbox(folder, **options))
        tools = asyncio.run(toolset.open())
        return lambda command, **who: use(tools, "run_shell", command=command, **who)

    yield start
    for toolset in opened:
        asyncio.run(toolset.aclose())
    assert not list(use.data_dir.glob("private/*/shell-*"))


def texts(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_what_a_caller_writes_or_edits_reaches_nobody_else(folder, files):
    files("write_file", path="rules/mine.txt", text="secret")
    files("edit_file", path="menu.txt", old="fish", new="eel")
    assert files("list_files", path="rules", call_id="later") == "hours.txt\nmine.txt\npets.txt"
    assert files("read_file", path="menu.txt", call_id="later") == "eel\n"
    assert files("list_files", path="rules", caller="bob") == "hours.txt\npets.txt"
    assert files("read_file", path="menu.txt", caller="bob") == "fish\n"
    assert texts(folder) == AUTHORS


def test_a_callers_copy_keeps_the_encoding_and_a_failed_edit_leaves_nothing(folder, files, data_dir):
    (folder / "old.txt").write_bytes(b"caf\xe9\r\n3\r\n")
    files("edit_file", path="old.txt", old="3", new="4")
    with pytest.raises(ToolError, match="No such file"):
        files("edit_file", path="missing/a.txt", old="3", new="4")
    assert [path.read_bytes() for path in data_dir.glob("private/ada/*/*")] == [b"caf\xe9\r\n4\r\n"]


def test_only_the_tools_that_change_nothing_are_read_only(folder):
    others = [builtin.web("shop.test"), builtin.webhook("https://shop.test"), builtin.timers(work=True)]
    talking = [builtin.ask_caller, builtin.speak, builtin.show_text, builtin.subtask]
    tools = flattened([workspace(folder, write=True), asyncio.run(sandbox(folder).open()), others, talking])
    read_only = {"list_files", "read_file", "fetch_page", *(tool.name for tool in talking)}
    assert {tool.name for tool in tools if tool.read_only} == read_only


def test_reading_makes_no_private_folder(folder, use, data_dir):
    assert use(workspace(folder), "read_file", path="menu.txt") == "fish\n"
    assert list(data_dir.iterdir()) == []


def test_a_callers_files_follow_a_moved_project_and_each_folder_has_its_own(folder, files, use):
    (folder.parent / ".voice-server-project").write_text("id")
    files("write_file", path="mine.txt", text="secret")
    moved = folder.parent.rename(folder.parent.with_name("moved")) / folder.name
    assert use(workspace(moved), "read_file", path="mine.txt") == "secret"
    assert "mine" not in use(workspace(moved / "rules"), "list_files")


@needs_bubblewrap
def test_ordinary_code_changes_only_its_callers_files(folder, start, use):
    run, reading = start(), partial(use, workspace(folder))
    run("""python -c 'open("out.txt", "w").write("secret"); open("menu.txt", "a").write("eel")'""")
    run("rm rules/pets.txt && mv rules terms")
    assert run("find . -type f | sort").split() == ["./menu.txt", "./out.txt", "./terms/hours.txt"]
    assert reading("list_files") == "menu.txt\nout.txt\nterms/"
    assert reading("read_file", path="menu.txt") == "fish\neel"
    with pytest.raises(ToolError, match="No such file"):
        reading("read_file", path="rules/hours.txt")
    assert run("cat out.txt", call_id="later") == "secret"
    assert run("ls; cat menu.txt", caller="bob", call_id="bob's") == "menu.txt\nrules\nfish"
    assert texts(folder) == AUTHORS


@needs_bubblewrap
@pytest.mark.parametrize("by_code", [False, True])
def test_a_deleted_folder_that_is_made_again_starts_empty(start, files, by_code):
    run = start()
    run("rm -r rules menu.txt")
    run("mkdir rules; touch rules/new") if by_code else files("write_file", path="rules/new", text="")
    files("write_file", path="menu.txt", text="eel")
    assert run("ls rules") == files("list_files", path="rules") == "new"
    assert run("cat menu.txt") == "eel"


@needs_bubblewrap
def test_a_running_shell_sees_what_the_author_and_the_file_tools_change(folder, start, files):
    run = start()
    run("cd rules; X=1; touch /tmp/kept; ls; cat hours.txt pets.txt mine.txt late.txt; true")
    (folder / "draft").write_text("seven\n")
    (folder / "draft").replace(folder / "rules/hours.txt")
    (folder / "rules/late.txt").write_text("late\n")
    files("write_file", path="rules/mine.txt", text="mine\n")
    files("edit_file", path="rules/pets.txt", old="none", new="cats")
    assert run("cat *").split() == ["seven", "late", "mine", "cats"]
    assert (
        run("echo more >>mine.txt; echo $X $PWD $OLDPWD /tmp/*") == "1 /workspace/rules /workspace /tmp/kept"
    )
    assert files("read_file", path="rules/mine.txt") == "mine\nmore\n"
    shutil.copytree(folder.rename(folder.with_name("old")), folder)
    (folder / "menu.txt").write_text("eel")
    assert run("cat menu.txt").endswith("eel")


@needs_bubblewrap
@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize("holding", ["tail -f rules/pets.txt >/dev/null &", "exec 3<rules/pets.txt;"])
def test_no_write_is_lost_after_an_edit_of_a_file_that_is_held_open(start, files, holding, copied):
    run = start()
    if copied:
        files("write_file", path="rules/pets.txt", text="none\n")
    run(f"{holding} sleep .2")
    files("edit_file", path="rules/pets.txt", old="none", new="cats")
    note, text = run("cat rules/pets.txt; echo dogs >>rules/pets.txt").rsplit("\n", 1)
    assert (text, "restarted" in note) == ("cats", True)
    assert files("read_file", path="rules/pets.txt") == "cats\ndogs\n"


@needs_bubblewrap
def test_a_file_written_into_a_folder_where_a_job_runs_is_seen(start, files):
    run = start()
    run("(cd rules; sleep 20) & sleep .2")
    files("write_file", path="rules/new", text="a\n")
    assert run("echo b >>rules/new; cat rules/new").endswith("a\nb")


@needs_bubblewrap
def test_a_job_outlives_changes_to_files_that_it_does_not_hold(start, files):
    run = start()
    run("cd rules; exec 3<../menu.txt 4>gone; rm gone; while sleep .001; do echo a; done >log & X=1")
    for text in "abc":
        files("write_file", path="rules/new", text=text)
        assert run("echo $X; cat new") == f"1\n{text}"


@needs_bubblewrap
def test_two_calls_of_one_caller_have_the_same_files(start):
    run = start()
    for call_id in "abab":
        run(f"echo {call_id} >>rules/hours.txt", call_id=call_id)
    assert run("cat rules/hours.txt", call_id="a").split() == ["six", "a", "b", "a", "b"]


@needs_bubblewrap
@pytest.mark.parametrize("shared", [False, True])
def test_no_shell_passes_between_callers_or_tasks_without_a_call(start, shared):
    run = start(shared=shared)
    run("X=secret")
    assert "secret" not in run("echo $X", caller="bob")
    run("X=secret", call_id=None)
    assert "secret" not in run("echo $X", call_id=None, task_id="task-2")


@needs_bubblewrap
def test_the_private_folder_may_move_or_vanish_between_commands(start, data_dir):
    run = start()
    run("echo secret >mine", caller=None)
    (data_dir / "private/call-1").rename(data_dir / "private/ada")
    assert run("cat mine").endswith("secret")
    shutil.rmtree(data_dir / "private/ada")
    assert run("touch new; ls").endswith("]\nmenu.txt\nnew\nrules")


@needs_bubblewrap
def test_the_authors_files_are_not_copied_and_only_a_callers_own_count(folder, start, data_dir):
    (folder / "big").write_bytes(b"x" * 3_000_000)
    run = start(disk_mb=1)
    assert run("wc -c <big; echo hello >small") == "3000000"
    with pytest.raises(ToolError):
        run("echo more >>big")
    assert sum(path.stat().st_size for path in data_dir.rglob("*") if path.is_file()) < 100
    with pytest.raises(ToolError, match="disk limit"):
        run("head -c 700k big | tee a >b")
    with pytest.raises(ToolError, match="over its disk limit"):
        run("echo more >>small")
    assert run("echo hello >small", caller="bob", call_id="bob's") == "Done, with no output."
    run("rm big a")
    assert run("echo more >>small; cat small").endswith("hello\nmore")


@needs_bubblewrap
@pytest.mark.parametrize("shared", [False, True])
def test_the_servers_own_files_inside_the_folder_are_out_of_reach(folder, start, use, shared):
    use.data_dir = folder / "rules" / "data"
    use.data_dir.mkdir()
    for path in ("rules/data/store", ".voice-server-project", "rules/.voice-server-project"):
        (folder / path).write_text("hunter2")
    files, run = partial(use, workspace(folder, write=True, shared=shared)), start(shared=shared)
    assert files("list_files") == "menu.txt\nrules/"
    assert files("list_files", path="rules") == "hours.txt\npets.txt"
    for path in ("rules/data/store", ".voice-server-project"):
        for name, rest in {"read_file": {}, "write_file": {"text": ""}}.items():
            with pytest.raises(ToolError, match="Permission denied"):
                files(name, path=path, **rest)
    assert "hunter2" not in run("grep -r hunter .; cat .voice*; mv rules moved; grep -r hunter .; true")
    run("rm -rf ./* .voice*; true")
    assert (use.data_dir / "store").read_text() == (folder / ".voice-server-project").read_text() == "hunter2"


@virtual
async def test_a_call_reads_what_it_wrote_and_the_next_stranger_does_not(folder):
    async def outcomes_of(*steps):
        async with Shop(tools=workspace(folder, write=True)).call(*steps, "That is all.") as caller:
            await caller.say("Where is my order?")
            await until(caller, "tool_ended", len(steps))
            return [event.outcome for event in caller.events("tool_ended")]

    reading = testing.use("read_file", path="mine.txt")
    assert await outcomes_of(testing.use("write_file", path="mine.txt", text="a"), reading) == ["done"] * 2
    assert await outcomes_of(reading) == ["error"]


def test_data_dir_cannot_be_the_workspace(data_dir, use):
    with pytest.raises(VoiceServerError, match="data_dir itself"):
        use(workspace(data_dir), "list_files")
