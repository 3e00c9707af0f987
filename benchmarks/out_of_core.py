"""Profile simulated rows from Parquet on a local cluster whose memory cannot hold them.

    python benchmarks/out_of_core.py [millions of rows ...]

The last lines compare Dask with the in-memory path at ten million rows, which do fit.
The files take about 52 bytes a row in the temporary folder, and are removed afterwards.
"""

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
FILE_ROWS = 500_000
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


def on_cluster(files, memory_limit, **options):
    """The profile, its seconds, and the peak resident bytes of both workers together."""
    shape = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": memory_limit}
    with (
        LocalCluster(host="127.0.0.1", dashboard_address=None, **shape) as cluster,
        Client(cluster),
    ):
        workers = [psutil.Process(nanny.pid) for nanny in cluster.workers.values()]
        samples, finished = [], threading.Event()

        def watch():
            while not finished.wait(0.1):
                samples.append(sum(worker.memory_info().rss for worker in workers))

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            profile, seconds = timed_profile(dd.read_parquet(files), **options)
        finally:
            finished.set()
            watcher.join()
    return profile, seconds, max(samples)


def main(millions):
    with tempfile.TemporaryDirectory() as folder:
        files = [str(Path(folder, f"{k:05}.parquet")) for k in range(2 * max(*millions, 10))]
        for seed, file in enumerate(files):
            simulate(seed).to_parquet(file)
        row_bytes = simulate(0).memory_usage(deep=True).sum() / FILE_ROWS
        print(f"true p {TRUE_P}; workers' limits together {2 * WORKER_LIMIT / 1e9:.1f} GB")
        for size in millions:
            profile, seconds, peak = on_cluster(files[: 2 * size], WORKER_LIMIT, persist=False)
            print(
                f"{size} million rows ({size * row_bytes / 1e3:.1f} GB in memory): "
                f"p = {profile.p:.5f} +- {profile.se:.5f}, {profile.passes} passes, "
                f"{seconds:.1f} s, workers' peak {peak / 1e9:.2f} GB",
                flush=True,
            )
        profile, seconds, _ = on_cluster(files[:20], 4e9)
        print(f"10 million rows that the workers hold: {seconds:.2f} s, {profile.passes} passes")
        start = time.perf_counter()
        frame = pd.read_parquet(files[:20])
        reading = time.perf_counter() - start
        print(f"the same in memory: {timed_profile(frame)[1]:.2f} s, after {reading:.2f} s to read")


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]] or [10, 100])
