import os
import re
import threading
from contextlib import suppress

import pytest

from voice_server.builtin.files import workspace
from voice_server.errors import VoiceServerError
from voice_server.tools.tool import ToolError


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "secret.txt").write_text("secret")
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture(params=[False, True], ids=["private", "shared"])
def tools(folder, request):
    return workspace(folder, write=True, shared=request.param)


@pytest.fixture
def shared(folder):
    return workspace(folder, write=True, shared=True)


def test_a_workspace_is_read_only_unless_asked_and_must_exist(folder):
    assert [tool.name for tool in workspace(folder)] == ["list_files", "read_file"]
    with pytest.raises(VoiceServerError, match="missing is not a folder"):
        workspace(folder / "missing")


def test_a_written_file_is_listed_and_read_back_in_parts(tools, use):
    text = "".join(f"line {number}\n" for number in range(2000))
    use(tools, "write_file", path="notes/long.txt", text=text)
    assert (use(tools, "list_files"), use(tools, "list_files", path="/workspace/notes")) == (
        "notes/",
        "long.txt",
    )
    read, more = "", 1
    while more:
        part = use(tools, "read_file", path="notes/long.txt", offset=len(read))
        assert len(part) <= tools[1].max_result
        read, more = re.subn(r"\n\[\d+ more .* offset=\d+ .*\]$", "", read + part)
    assert read == text


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        ("", "utf-8"),
        ("", "cp1252"),
        *(("\ufeff", f"utf-{form}") for form in ("8", "16-be", "16-le", "32-be", "32-le")),
    ],
)
def test_any_encoding_reads_and_edits_the_same_and_is_kept(folder, shared, use, mark, encoding, newline):
    file = folder / "menu.txt"
    file.write_bytes(f"{mark}café\n3 €\nend\n".replace("\n", newline).encode(encoding))
    file.chmod(0o750)
    assert use(shared, "read_file", path="menu.txt") == "café\n3 €\nend\n"
    use(shared, "edit_file", path="menu.txt", old="é\n3 €\n", new="é\nau lait\n4 €\n")
    assert file.read_bytes() == f"{mark}café\nau lait\n4 €\nend\n".replace("\n", newline).encode(encoding)
    assert (file.stat().st_mode & 0o777, list(folder.iterdir())) == (0o750, [file])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["über", "£5", "Größe;Maß\nÄÖÜ;äöüß", "oui|déjà|ça|où|là", "# charset=cp1252 é"]
)
def test_short_or_odd_text_is_neither_misread_nor_refused(folder, shared, use, text, encoding):
    (folder / "a").write_bytes(text.encode(encoding))
    assert use(shared, "read_file", path="a") == text


@pytest.mark.parametrize(
    "content", ["café".encode("utf-16-le"), b"\xef\xbb\xbfcaf\xe9"], ids=["unmarked", "damaged"]
)
def test_text_that_would_be_misread_is_refused_with_the_remedy(folder, shared, use, content):
    (folder / "a").write_bytes(content)
    with pytest.raises(ToolError, match="saved as UTF-8"):
        use(shared, "read_file", path="a")


def test_mixed_line_endings_survive_an_edit(folder, shared, use):
    (folder / "a").write_bytes(b"1\r\n2\n3\r\n4\n")
    use(shared, "edit_file", path="a", old="3", new="x")
    assert (folder / "a").read_bytes() == b"1\r\n2\nx\r\n4\n"


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [("z", "", "0 matches"), ("a", "", "3 matches"), ("aa", "", "2 matches"), ("é", "語", "cannot hold")],
)
def test_a_refused_edit_says_why_and_changes_nothing(folder, tools, use, old, new, reason):
    (folder / "a").write_bytes(b"aaa\xe9")
    with pytest.raises(ToolError, match=reason):
        use(tools, "edit_file", path="a", old=old, new=new)
    assert (folder / "a").read_bytes() == b"aaa\xe9"


@pytest.mark.parametrize("path", ["../secret.txt", "{outside}/secret.txt", "link", "up/secret.txt", "a\0b"])
def test_no_path_leaves_the_folder(folder, tools, use, path):
    (folder / "link").symlink_to("../secret.txt")
    (folder / "up").symlink_to("..")
    calls = {
        "list_files": {},
        "read_file": {},
        "write_file": {"text": ""},
        "edit_file": {"old": "c", "new": ""},
    }
    for name, rest in calls.items():
        with pytest.raises(ToolError):
            use(tools, name, path=path.format(outside=folder.parent), **rest)
    assert (folder.parent / "secret.txt").read_text() == "secret"


def test_a_folder_swapped_for_a_link_meanwhile_is_not_followed(folder, tools, use):
    (folder / "real").mkdir()
    (folder / "real/secret.txt").write_text("harmless")
    (folder / "link").symlink_to("..")

    def swap():
        for name in ["real", "link"] * 2000:
            (folder / name).rename(folder / "swapped")
            (folder / "swapped").rename(folder / name)

    (swapper := threading.Thread(target=swap)).start()
    while swapper.is_alive():
        with suppress(ToolError):
            assert use(tools, "read_file", path="swapped/secret.txt") == "harmless"


def test_what_is_not_a_small_text_file_is_refused(folder, tools, use):
    os.mkfifo(folder / "fifo")
    (folder / "image").write_bytes(bytes(range(256)))
    (folder / "huge").touch()
    os.truncate(folder / "huge", 2**32)
    for path, reason in {"fifo": "ordinary", "image": "binary", "huge": "2 MB", ".": "folder"}.items():
        with pytest.raises(ToolError, match=reason):
            use(tools, "read_file", path=path)
