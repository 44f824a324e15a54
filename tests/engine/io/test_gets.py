"""Native GETs, against a server whose every byte a test chooses. The sanitizers run these tests too.

The part of obstore is played by a function here, because these are tests of the C alone. test_s3_native has the two
together, on real servers.
"""

import contextlib
import http.client
import io
import itertools
import os
import re
import socket
import threading
import time
from functools import partial
from random import Random
from types import SimpleNamespace

import pytest

from feedbench.engine.io import HAS_C_ENGINE
from feedbench.engine.io.gets import FRESH_NS, NOT_HTTP, NOT_SENT, UNANSWERED
from feedbench.engine.storage.posix import aligned_buffer
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.counter_page import READ_BYTES, SCATTERS, CounterPage

REQUEST = 65_536
DATA = Random(0).randbytes(3 * REQUEST + 5)
FIRST_TEN = b"HTTP/1.1 206 Partial Content\r\nContent-Length: 10\r\nContent-Range: bytes 0-9/50\r\n\r\n0123456789"


class Server:
    """It serves DATA, or else sends the pieces of `script` and hangs up."""

    def __init__(self):
        self.listener, self.script, self.requests, self.connections = (
            socket.create_server(("127.0.0.1", 0)),
            None,
            [],
            [],
        )
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self.connections.append(connection := self.listener.accept()[0])
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        with contextlib.suppress(OSError), connection:
            while request := connection.recv(REQUEST):
                self.requests.append(request)
                if self.script is not None:
                    return list(map(connection.sendall, self.script))
                first, last = map(int, re.search(rb"bytes=(\d+)-(\d+)", request).groups())
                body = DATA[first : last + 1]
                numbers = (len(body), first, first + len(body) - 1, len(DATA), body)
                connection.sendall(
                    b"HTTP/1.1 206 OK\r\ncontent-length: %d\r\nCONTENT-RANGE:bytes %d-%d/%d\r\n\r\n%b" % numbers
                )
        return None


def take_over(handed, name, start, stop, with_size, outcome):
    if name == b"missing":
        raise FileNotFoundError
    handed.append(outcome)
    return min(stop, len(DATA)) - start, len(DATA)


class Client:
    def __init__(self, server, lanes=1, discards=True, fresh_ns=FRESH_NS):
        from feedbench.engine.io import c_engine

        self.page, self.handed, self.url = (
            CounterPage(fd := counter_page.create()),
            [],
            f"http://store:{server.port}/b/k?s=1",
        )
        os.close(fd)
        self.buffer, slots = aligned_buffer(lanes * REQUEST, 1), self.page.new_meters(lanes)[1]
        self.engine = c_engine.Engine(-1, False, False, 1, 0, self.page.histograms, slots, self.buffer)
        address, numbers = ("127.0.0.1", str(server.port), f"store:{server.port}"), itertools.count(2)

        def sign(names):
            return [f"http://{address[2]}/b/{name.decode()}?s={next(numbers)}" for name in names]

        self.engine.use_server(address, discards, partial(take_over, self.handed), sign, fresh_ns, self.page.words)

    def read(self, start, stop, name=b"k"):
        """Return why the requests that were not served natively were handed over."""
        self.handed.clear()
        assert self.engine.read_range(self.buffer, -1, start, stop, name, [self.url]) is None
        return self.handed[:]


@pytest.fixture
def server(needs):
    needs(HAS_C_ENGINE, "an installation that had a C compiler")
    made = Server()
    yield made
    made.listener.shutdown(socket.SHUT_RDWR)
    made.listener.close()


@pytest.mark.parametrize("discards", [True, False])
def test_a_range_is_read_in_requests_on_one_connection(server, discards):
    client = Client(server, discards=discards)
    assert (client.read(7, 7 + 2 * REQUEST), client.page.total(READ_BYTES)) == ([], 2 * REQUEST)
    assert server.requests[1].startswith(
        b"GET /b/k?s=1 HTTP/1.1\r\nhost: store:%d\r\nrange: bytes=65543-131078\r\n" % server.port
    )
    assert (len(server.connections), client.page.words[SCATTERS]) == (1, discards)
    assert (client.buffer[-1000:] == DATA[: 7 + 2 * REQUEST][-1000:]) != discards


def test_an_old_url_is_signed_again_before_it_is_used(server):
    assert Client(server, fresh_ns=-(10**9)).read(0, 2 * REQUEST) == []
    assert [request.split()[1] for request in server.requests] == [b"/b/k?s=2", b"/b/k?s=3"]


def test_many_lanes_read_whole_objects_of_known_and_unknown_size(server):
    client = Client(server, lanes=8)
    threads = [threading.Thread(target=client.engine.serve, args=(lane,)) for lane in range(8)]
    for thread in threads:
        thread.start()
    entries = [(number, b"k", 0, len(DATA) * (number % 2)) for number in range(50)]
    client.engine.submit(entries, 3, [client.url] * 50)
    client.engine.submit(entries, 1)
    client.engine.wait(100)
    client.engine.stop()
    for thread in threads:
        thread.join()
    assert (client.page.total(READ_BYTES), sum(client.page.requests)) == (100 * len(DATA), 400)
    assert (len(server.requests), client.handed) == (200, [NOT_SENT] * 200)


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        (b"206 Partial Content", b"206", None),
        (b"HTTP/1.1", b"HTTP/1.0", None),
        (b"Length: 10", b"Length:\t10 ", None),
        (b"206 Partial Content", b"200 OK", 200),
        (b"206 Partial Content", b"503 Slow Down", 503),
        (b"HTTP/1.1", b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1", 100),
        (b"HTTP/1.1", b"\x15\x03\x03", NOT_HTTP),
        (b"Length: 10", b"Length: 9", 206),
        (b"Length: 10", b"Length: +10", 206),
        (b"Length: 10", b"Length: 18446744073709551626", 206),
        (b"Length: 10", b"Length: 10\r\nContent-Length: 10", 206),
        (b"Length: 10", b"Length: 10\r\nTransfer-Encoding: chunked", 206),
        (b"Length: 10", b"Length: 10\r\nTransfer-Encoding : chunked", 206),
        (b"Length: 10", b"Length: 10\r\n 0", 206),
        (b"Length: 10", b"Length: 10\r\nX: y\nTransfer-Encoding: chunked", 206),
        (b"0-9/50", b"1-10/50", 206),
        (b"0-9/50", b"0-9/*", 206),
        (b"0-9/50", b"0-9/9", 206),
        (b"10\r\nContent-Range: bytes 0-9", b"5\r\nContent-Range: bytes 0-4", 206),
        (b"6789", b"6789 and more", 206),
        (b"6789", b"678", UNANSWERED),
        (FIRST_TEN, b"", UNANSWERED),
        (b"Content\r\n", b"Content\r\n" + b"X: y\r\n" * 3000, NOT_HTTP),
    ],
    ids=lambda value: str(value)[:40],
)
def test_only_a_plain_answer_is_served(server, old, new, outcome):
    server.script, client = [FIRST_TEN.replace(old, new)], Client(server)
    assert (client.read(0, 10), client.page.total(READ_BYTES)) == ([] if outcome is None else [outcome], 10)
    assert bool(client.page.words[counter_page.ENGINE_BITS]) == (outcome is None)


def test_whatever_is_served_has_those_bytes_for_another_parser_too(server):
    chance, served = Random(1), 0
    for _ in range(600):
        text = bytearray(FIRST_TEN)
        for _ in range(chance.randrange(3)):
            at = chance.randrange(len(text))
            text[at : at + chance.randrange(3)] = chance.choice([b"", b"\r\n", b" ", b"\0", b"1", b":", b"\n", b"-"])
        cut = chance.randrange(len(text))
        server.script = [text[:cut], text[cut:]]
        if not Client(server).read(0, 10):
            served += 1
            theirs = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _, text=text: io.BytesIO(text)))
            theirs.begin()
            assert (theirs.status, len(theirs.read()), theirs.headers["Content-Range"].strip()[:10]) == (
                (206, 10, "bytes 0-9/")
            ), text
    assert 200 < served < 450


def test_a_connection_that_the_server_has_closed_costs_no_retry(server):
    client = Client(server)
    server.script = [FIRST_TEN.replace(b"\r\n", b"\r\nConnection: Close\r\n", 1)]
    assert [client.read(0, 10) for _ in range(3)] == [[]] * 3
    server.script = None
    client.read(0, 10)
    server.connections[-1].shutdown(socket.SHUT_RDWR)
    time.sleep(0.06)
    assert (client.read(0, 10), len(server.connections)) == ([], 5)


def test_what_obstore_raises_reaches_the_caller_and_a_url_too_long_is_not_sent(server):
    client = Client(server)
    client.url += "x" * 20_000
    assert (client.read(0, 10), server.requests) == ([NOT_SENT], [])
    with pytest.raises(FileNotFoundError):
        client.read(0, 10, b"missing")
