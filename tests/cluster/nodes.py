"""Dask's nodes without the HTTP server, which they start even if `dashboard_address` is None."""

import distributed


class Scheduler(distributed.Scheduler):
    def start_http_server(self, *args, **kwargs):
        pass


class Worker(distributed.Worker):
    def start_http_server(self, *args, **kwargs):
        pass
