"""Runs `two_replicas.py` where Ray can reach nothing: it probes outside addresses wherever it can."""

import subprocess
import sys
import tempfile
from pathlib import Path

from plugged_in import with_fakes
from programs import needs_namespaces, postgres

QUIET_RAY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def test_an_update_drops_no_call_and_a_dead_replica_loses_only_its_own_calls():
    needs_namespaces()
    with postgres() as database, tempfile.TemporaryDirectory() as name:  # Ray's sockets need a short path
        ((home := Path(name)) / "ray_bootstrap_config.yaml").write_text("{}")
        environment = with_fakes(home, api_key="key-of-the-cluster", database_url=database.url)
        # With process ids of its own, nothing of Ray's outlives the script.
        alone = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c"]
        script = Path(__file__).with_name("two_replicas.py")
        done = subprocess.run(
            [*alone, 'ip link set lo up && "$@"', "sh", sys.executable, script],
            env=environment | QUIET_RAY | {"HOME": name, "RAY_TMPDIR": name},
            cwd=home,
            capture_output=True,
            text=True,
            timeout=400,
        )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    assert all(word in done.stdout for word in ("Updated", "Survived", "Scaled"))
