"""Profiles on a distributed cluster. Expected values: fits.json, or the same rows in memory."""

import json
import os
import pickle
import signal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from data import reordering
from distributed.diagnostics.plugin import SchedulerPlugin
from support import SHARED, needs_shared

import cytweedie as tw

FORMULA = "y ~ bs(x, df=4) + center(z) + group"


def simulated(n=60_000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(n), "z": rng.normal(5, 1, n), "w": rng.uniform(1, 2, n)})
    frame["group"] = np.sort(rng.choice(list("abcdef"), n))
    mu = np.exp(np.sin(3 * frame.x) + 0.2 * frame.z + (frame.group == "c"))
    return frame.assign(y=tw.rvs(mu, 9 / frame.w, 1.45, rng=rng))


def assert_same(profile, expected):
    assert profile.p == pytest.approx(expected.p, abs=1e-7)
    assert profile.loglik == pytest.approx(expected.loglik, rel=1e-11)
    assert profile.robust_se == pytest.approx(expected.robust_se, rel=1e-5)
    np.testing.assert_allclose(profile.interval(), expected.interval(), atol=1e-7)
    np.testing.assert_allclose(profile.fit.coef, expected.fit.coef, atol=1e-7)


def test_the_cluster_listens_only_for_its_own_messages(client):
    client.wait_for_workers(2)
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    sockets = [each for process in processes for each in process.net_connections()]
    listening = {f"tcp://{s.laddr.ip}:{s.laddr.port}" for s in sockets if s.status == "LISTEN"}
    workers = client.scheduler_info(n_workers=-1)["workers"]
    nannies = [worker["nanny"] for worker in workers.values()]
    assert listening == {client.scheduler.address, *workers, *nannies}
    assert all(address.startswith("tcp://127.0.0.1:") for address in listening)


@pytest.mark.parametrize("steps", [["merge", "filter"], ["sort", "more"]], ids="-".join)
def test_rows_stay_paired_after_a_shuffle(client, tmp_path, steps):
    frame, lazy = reordering.prepared(0, steps, tmp_path)
    reordering.assert_same_sums(frame, lazy)
    reordering.assert_same_rows(frame, lazy)
    (reordering.assert_same_profiles if "merge" in steps else reordering.assert_same_fit)(
        frame, lazy
    )
    with pytest.raises(ValueError, match="Dask shuffle"):
        tw.deviance(lazy.y.values, lazy.mu.values, 1.5)


@needs_shared
def test_fremtpl2_from_parquet_sorted_by_region(client, tmp_path):
    case = json.loads((SHARED / "reference/fits.json").read_text())["fremtpl2"]
    frame = pd.read_csv(SHARED / "data" / case["data"]).sort_values("Region", ignore_index=True)
    dd.from_pandas(frame, npartitions=9).to_parquet(tmp_path, compute_kwargs={"scheduler": "sync"})
    model = tw.GLM.from_formula(case["formula"], dd.read_parquet(tmp_path), weights=case["weights"])
    profile, expected = model.profile(), case["expected"]
    fit, se = profile.fit, np.array(list(expected["coef_se"].values()))

    assert fit.names == list(expected["coef"])
    assert profile.p == pytest.approx(expected["p"], abs=1e-6)
    np.testing.assert_allclose(
        profile.interval(robust=False), expected["interval_95"], atol=1e-6, rtol=0
    )
    assert profile.se == pytest.approx(expected["se"], rel=1e-4)
    assert profile.loglik == pytest.approx(expected["loglik"], rel=1e-9)
    for name in ("phi", "pearson_phi", "deviance"):
        assert getattr(fit, name) == pytest.approx(expected[name], rel=1e-5)
    assert np.abs((fit.coef - list(expected["coef"].values())) / se).max() < 1e-4
    np.testing.assert_allclose(fit.coef_se, se, rtol=1e-4)
    assert profile.passes <= 15


class KillAWorker(SchedulerPlugin):
    """Kills one of the test's own workers once some passes are under way."""

    name = "kill-a-worker"

    def __init__(self, pid):
        self.pid, self.finished = pid, 0

    def transition(self, key, start, finish, *args, **kwargs):
        if finish == "memory" and str(key).startswith("add_sums"):
            self.finished += 1
            if self.finished == 10:
                os.kill(self.pid, signal.SIGKILL)


@pytest.mark.parametrize("persist", [True, False])
def test_losing_a_worker_changes_nothing(client, tmp_path, persist):
    frame = simulated()
    dd.from_pandas(frame, npartitions=7).to_parquet(tmp_path)
    client.wait_for_workers(2)
    victim = min(client.run(os.getpid).values())
    client.register_plugin(KillAWorker(victim))
    model = tw.GLM.from_formula(FORMULA, dd.read_parquet(tmp_path), weights="w", persist=persist)
    profile = model.profile()
    client.unregister_scheduler_plugin(KillAWorker.name)

    client.wait_for_workers(2)
    assert victim not in client.run(os.getpid).values()
    assert_same(profile, tw.GLM.from_formula(FORMULA, frame, weights="w").profile())


def test_only_sums_reach_the_client(client, monkeypatch):
    sizes, gather = [], client.gather

    def measured(*args, **kwargs):
        result = gather(*args, **kwargs)
        sizes.append(len(pickle.dumps(result)))
        return result

    frame = simulated(200_000)
    monkeypatch.setattr(client, "gather", measured)
    tw.GLM.from_formula(FORMULA, dd.from_pandas(frame, npartitions=5), weights="w").profile()
    assert len(sizes) > 5
    assert max(sizes) < 0.1 * frame.y[frame.y > 0].to_numpy().nbytes
