"""Reading a page of metrics as Prometheus does."""

import http.client

from rig.waiting import TIMEOUT_S


def fetch(host, port, path="/metrics", method="GET", **options):
    """The status and text of a page on that host's loopback."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_S)
    try:
        with host.entered():
            connection.request(method, path, **options)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def series_in(page):
    lines = (line.rpartition(" ") for line in page.splitlines() if not line.startswith("#"))
    return {series: float(value) for series, _, value in lines}
