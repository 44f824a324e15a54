"""A gateway before the tests' S3 server. It notes each request, and can throttle, fail, stay silent or be a proxy."""

import contextlib
import http.client
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit


class Seen(NamedTuple):
    method: str
    path: str
    size: int
    headers: dict
    # How many requests were open with it, itself included.
    at_once: int


class Gateway(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.behind, self.url = urlsplit(endpoint).netloc, f"http://127.0.0.1:{self.server_port}"
        # Given a request, it returns an HTTP status, "silence", "hang up", "cut short", "slow", or None to pass it on.
        self.fault = lambda request: None
        self.slow_s = 1.5
        self.seen, self.faults, self.open, self.lock, self.closing = [], 0, 0, threading.Lock(), threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def requests(self, method, word="img_"):
        return [request for request in self.seen if request.method == method and word in request.path]

    def handle_error(self, *_):
        """A client that has given up is no error here."""

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        gateway, body = self.server, self.rfile.read(int(self.headers["Content-Length"] or 0))
        with gateway.lock:
            gateway.open += 1
            gateway.seen.append(request := Seen(self.command, self.path, len(body), dict(self.headers), gateway.open))
            fault = 403 if self.command == "CONNECT" else gateway.fault(request)
            gateway.faults += fault not in (None, "slow")
        if fault == "silence":
            gateway.closing.wait(60)
        time.sleep(gateway.slow_s * (fault == "slow"))
        answer = (fault, [("Content-Length", "0")], b"") if isinstance(fault, int) else self.pass_on(body)
        with gateway.lock:
            gateway.open -= 1
        self.close_connection = fault in ("silence", "hang up", "cut short")
        if fault not in ("silence", "hang up"):
            status, headers, data = answer
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data[: len(data) // 2] if fault == "cut short" else data)

    def pass_on(self, body):
        target = urlsplit(self.path)
        with contextlib.closing(http.client.HTTPConnection(self.server.behind, timeout=60)) as server:
            server.request(self.command, f"{target.path}?{target.query}".rstrip("?"), body, dict(self.headers))
            answer = server.getresponse()
            data = answer.read()
        headers = {name: value for name, value in answer.getheaders() if name != "Transfer-Encoding"}
        return answer.status, ({"Content-Length": len(data)} | headers).items(), data

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = do_CONNECT = serve

    def log_message(self, *_):
        pass
