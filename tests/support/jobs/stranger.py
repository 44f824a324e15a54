"""Talks to a test run's probe port without its keys: stranger.py ADDRESS PORT."""

import contextlib
import os
import socket
import sys
import time

import zmq

from feedbench.engine.telemetry import protocol
from feedbench.engine.telemetry.samples import Death

address, port = sys.argv[1], int(sys.argv[2])
for data in (b"GET / HTTP/1.0\r\n\r\n", os.urandom(1 << 20), b"\xff" + bytes(8) + b"\x7f\x03" + b"\xff" * 100):
    with socket.create_connection((address, port)) as link, contextlib.suppress(OSError):
        link.sendall(data)
for encrypted in (False, True):
    dealer = protocol.new_socket(zmq.DEALER)
    dealer.routing_id = b"n1"
    if encrypted:
        dealer.curve_serverkey = zmq.curve_keypair()[0]
        dealer.curve_publickey, dealer.curve_secretkey = zmq.curve_keypair()
    dealer.connect(f"tcp://{address}:{port}")
    for message in (protocol.encode(Death(rank=0, host="n1", pid=1, signal=9)), bytes(20 << 20)):
        with contextlib.suppress(zmq.Again):
            dealer.send(message, zmq.NOBLOCK)
    time.sleep(0.5)
