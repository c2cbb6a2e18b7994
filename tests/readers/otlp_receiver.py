"""An OTLP/HTTP receiver on loopback. It prints its port, then each request as a line of JSON.

Its arguments are the statuses of its first answers, or `hang`; after those it answers 200.
With `--tls` it speaks HTTPS, with server.pem and server.key.
"""

import gzip
import json
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.prometheus._mapping import map_unit, sanitize_full_name
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)
from prometheus_client import Metric

answers = [argument for argument in sys.argv[1:] if argument != "--tls"]


def prometheus_name(metric: dict[str, str]) -> str:
    """As OpenTelemetry's own exporter translates it."""
    unit = map_unit(metric["unit"])
    name = Metric(sanitize_full_name(metric["name"]), "", "unknown", unit).name
    return name + "_total" if "sum" in metric else name


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        request = MessageToDict(ExportMetricsServiceRequest.FromString(body))
        seen = {"path": self.path, "at": time.monotonic(), "token": self.headers["X-Token"]}
        seen["encoding"] = self.headers["Content-Encoding"]
        metrics = request["resourceMetrics"][0]["scopeMetrics"][0]["metrics"]
        seen["translated"] = [prometheus_name(metric) for metric in metrics]
        print(json.dumps(seen | request), flush=True)
        answer = answers.pop(0) if answers else "200"
        if answer == "hang":
            time.sleep(600)
        self.send_response(int(answer))
        self.send_header("Retry-After", "1")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


server = HTTPServer(("127.0.0.1", 0), Receiver)
if "--tls" in sys.argv:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("server.pem", "server.key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
