"""A proxy in front of the real server. It adds what the test server lacks, TLS and logins, and injects faults."""

import contextlib
import json
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes


class Proxy(ThreadingHTTPServer):
    """`intercept` maps a request to a status, a body and any headers, or None to hang up. At first it forwards."""

    def __init__(self, server, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self._server, self._pool = server, urllib3.PoolManager(maxsize=8)
        self.requests, self.intercept = [], self.forward
        self.address = f"127.0.0.1:{self.server_address[1]}"
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            certificate.configure_cert(context)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def forward(self, request):
        kind = "application/x-ndjson" if "ndjson" in request.headers.get("content-type", "") else "application/json"
        headers = {"content-type": kind, **urllib3.make_headers(basic_auth=urllib3.util.parse_url(self._server).auth)}
        reply = self._pool.request(request.method, self._server + request.path, body=request.body, headers=headers)
        return reply.status, reply.json()

    def tamper(self, part, change, times=10**9):
        """Let `change` answer the next requests whose path holds `part`."""
        left = iter(range(times))

        def intercept(request):
            return change(request) if part in request.path and next(left, None) is not None else self.forward(request)

        self.intercept = intercept

    def handle_error(self, request, client_address):
        pass  # a client that has given up


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self.rfile.read(int(headers.get("content-length", 0))))
        self.server.requests.append(request)
        if (reply := self.server.intercept(request)) is None:
            self.close_connection = True
            return
        status, body, *more_headers = reply
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "text/html" if isinstance(body, bytes) else "application/json")
        self.send_header("content-length", str(len(content)))
        self.send_header("x-elastic-product", "Elasticsearch")
        for name, value in dict(*more_headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def proxying(server, certificate=None):
    with Proxy(server, certificate) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
            proxy._pool.clear()
