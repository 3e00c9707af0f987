"""A real cluster: two worker processes that only this machine can reach."""

import pytest
from cluster import nodes
from distributed import Client, Nanny, SpecCluster


@pytest.fixture(scope="module")
def client():
    private = {"host": "127.0.0.1", "dashboard": False}
    options = {"worker_class": nodes.Worker, "nthreads": 1, "memory_limit": "2GB", **private}
    scheduler = {"cls": nodes.Scheduler, "options": {"port": 0, **private}}
    workers = {k: {"cls": Nanny, "options": options} for k in range(2)}
    with SpecCluster(workers, scheduler) as cluster, Client(cluster) as client:
        yield client
