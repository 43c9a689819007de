"""The autoscaling policy, without a cluster."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import voice_server

# By its path, since importing its package would import Ray.
POLICY = runpy.run_path(str(Path(voice_server.__file__).parent / "cluster/autoscaling.py"))


def wanted(**reported):
    by_replica = {name: dict(enumerate(values)) for name, values in reported.items()}
    return POLICY["replicas_wanted"](SimpleNamespace(aggregated_metrics=by_replica, target_num_replicas=2))[0]


def test_the_same_calls_want_more_replicas_when_the_limits_are_lower():
    assert wanted(calls=[7, 7], limit=[10, 10]) == pytest.approx(2)
    assert wanted(calls=[7, 7], limit=[5, 5]) == pytest.approx(4)


def test_nothing_changes_before_a_replica_has_reported():
    assert wanted() == wanted(calls=[0], limit=[0]) == 2
