"""Profile simulated rows from Parquet on a local cluster whose memory cannot hold them.

    python benchmarks/out_of_core.py [millions of rows ...]

The last lines compare Dask with the in-memory path at ten million rows, which do fit.
The files take about 52 bytes a row in the temporary folder, and are removed afterwards.
"""

import contextlib
import sys
import tempfile
import threading
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster

import cytweedie as tw

TRUE_P = 1.55
FILE_ROWS = 1_000_000
LEVELS = {"area": 6, "brand": 11, "fuel": 2, "region": 22}
NUMERIC = [f"x{k}" for k in range(5)]
WORKER_LIMIT = 1.2e9


def simulate(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: rng.normal(size=FILE_ROWS) for name in NUMERIC})
    eta = 4 + 0.1 * frame.sum(axis=1)
    for name, size in LEVELS.items():
        codes = rng.integers(size, size=FILE_ROWS)
        frame[name] = pd.Categorical.from_codes(codes, [f"{name}{k:02}" for k in range(size)])
        eta += 0.3 * np.sin(codes)
    frame["exposure"] = rng.uniform(0.1, 1, FILE_ROWS)
    return frame.assign(y=tw.rvs(np.exp(eta), 80 / frame.exposure, TRUE_P, rng=rng))


def timed_profile(data, **options):
    start = time.perf_counter()
    model = tw.GLM(data[[*NUMERIC, *LEVELS, "y", "exposure"]], "y", weights="exposure", **options)
    return model.profile(), time.perf_counter() - start


@contextlib.contextmanager
def cluster_of(memory_limit):
    shape = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": memory_limit}
    # Even with no dashboard, the scheduler would serve HTTP on port 8787.
    private = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(host="127.0.0.1", scheduler_kwargs=private, **shape) as cluster,
        Client(cluster),
    ):
        yield cluster


def out_of_core(files):
    """The profile, its seconds, and the peak resident bytes of both workers together."""
    with cluster_of(WORKER_LIMIT) as cluster:
        workers = [psutil.Process(nanny.pid) for nanny in cluster.workers.values()]
        samples, finished = [], threading.Event()

        def watch():
            while not finished.wait(0.1):
                samples.append(sum(worker.memory_info().rss for worker in workers))

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            profile, seconds = timed_profile(dd.read_parquet(files), persist=False)
        finally:
            finished.set()
            watcher.join()
    return profile, seconds, max(samples)


def best_seconds(data):
    return min(timed_profile(data)[1] for _ in range(3))


def main(millions):
    with tempfile.TemporaryDirectory() as folder:
        files = [str(Path(folder, f"{k:05}.parquet")) for k in range(max(*millions, 10))]
        for seed, file in enumerate(files):
            simulate(seed).to_parquet(file)
        row_bytes = simulate(0).memory_usage(deep=True).sum() / FILE_ROWS
        print(f"true p {TRUE_P}; workers' limits together {2 * WORKER_LIMIT / 1e9:.1f} GB")
        for size in millions:
            profile, seconds, peak = out_of_core(files[:size])
            print(
                f"{size} million rows ({size * row_bytes / 1e3:.1f} GB in memory): "
                f"p = {profile.p:.5f} +- {profile.se:.5f}, {profile.passes} passes, "
                f"{seconds:.1f} s, workers' peak {peak / 1e9:.2f} GB",
                flush=True,
            )
        with cluster_of(4e9):
            from_files = best_seconds(dd.read_parquet(files[:10]))
            held = best_seconds(dd.read_parquet(files[:10]).persist())
        in_memory = best_seconds(pd.read_parquet(files[:10]))
        print(
            f"10 million rows, best of three: in memory {in_memory:.2f} s; held by the workers "
            f"{held:.2f} s ({held / in_memory:.2f}x); from Parquet, kept between passes "
            f"{from_files:.2f} s"
        )


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]] or [10, 100])
