"""What the deploy files keep private."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("path", ["deploy/.env", "deploy/.env.staging", "examples/.voice-server-project"])
def test_git_ignores_secrets_and_the_projects_id(tmp_path, path):
    (tmp_path / ".gitignore").write_text((ROOT / ".gitignore").read_text())
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    assert (
        subprocess.run(
            ["git", "-c", "core.excludesFile=", "check-ignore", "-q", path], cwd=tmp_path
        ).returncode
        == 0
    )


def test_every_builder_leaves_secrets_out_of_the_image():
    assert {"**/.env", "**/.env.*"} <= set((ROOT / ".dockerignore").read_text().split())


def test_rays_usage_statistics_are_off_wherever_a_cluster_starts():
    texts = [path.read_text() for path in (ROOT / "deploy/ray-serve.yaml", *ROOT.glob("docs/*.md"))]
    starts = re.findall(r"ray start --head.*", "\n".join(texts))
    assert starts and all("--disable-usage-stats" in command for command in starts)
    # With Ray made unimportable, so that none of it runs.
    program = """import contextlib, os, sys
os.environ.pop("RAY_USAGE_STATS_ENABLED", None)
sys.modules["ray"] = None
with contextlib.suppress(Exception): import voice_server.cluster
assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
"""
    subprocess.run([sys.executable, "-c", program], check=True)
