import pytest
from voice_server.models.store import CachedModel

from voice_server.errors import EngineError


def model_in(cache, builds, failure=None):
    def build(source, folder):
        builds.append(folder)
        (folder / "weights").write_bytes(b"12345")
        if failure:
            raise failure

    return CachedModel("maker/model", "maker/model", cache, build)


def test_a_model_is_built_once(tmp_path):
    model = model_in(tmp_path, builds := [])
    assert not model.is_ready()
    assert (model.fetch() / "weights").read_bytes() == b"12345"
    assert model.fetch() == model.path and len(builds) == 1


@pytest.mark.parametrize(
    ("failure", "raised"), [(OSError("disk full"), EngineError), (SystemExit(), SystemExit)]
)
def test_a_build_that_broke_off_is_never_taken_for_a_finished_one(tmp_path, failure, raised):
    with pytest.raises(raised):
        model_in(tmp_path, [], failure).fetch()
    model = model_in(tmp_path, [])
    assert not model.is_ready()
    model.fetch()
    assert model.is_ready()


def test_a_truncated_file_is_built_again(tmp_path):
    model = model_in(tmp_path, [])
    (model.fetch() / "weights").write_bytes(b"12")
    assert not model.is_ready()
    assert (model.fetch() / "weights").read_bytes() == b"12345"
