"""When a private Ray's driver hands work over to Ray Data. The clock is simulated, and no Ray is started."""

from types import SimpleNamespace

import pytest

from nlo_core.events import ignore
from ray_jobs import runner


@pytest.mark.parametrize(
    ("cpus", "seconds", "done_here"),
    [
        pytest.param(2, [1] * 10, 10, id="little work"),
        pytest.param(2, [5] + [0.5] * 20, 21, id="a first item that pays for imports"),
        pytest.param(2, [2] * 40, 2, id="many short items"),
        pytest.param(2, [60] * 4, 1, id="long items"),
        pytest.param(1, [60] * 4, 4, id="one CPU"),
    ],
)
def test_ray_data_gets_only_work_that_pays_for_its_start(monkeypatch, cpus, seconds, done_here):
    here = []

    def work(position):
        here.append(seconds[position])
        return position

    monkeypatch.setattr(runner, "time", SimpleNamespace(monotonic=lambda: sum(here)))
    monkeypatch.setattr(runner, "total", lambda resource: cpus)
    monkeypatch.setattr(runner.data, "on_tasks", lambda work, items, cpus: enumerate(items))
    on_ray = runner.RayRunner(SimpleNamespace(require=lambda layout: None), ignore, starts_here=True)
    assert on_ray.map(work, range(len(seconds))) == list(range(len(seconds)))
    assert len(here) == done_here
