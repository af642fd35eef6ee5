"""Clients that do as little as can be, so that it is the server that is timed."""

import itertools
import select
import socket
import time
from typing import NamedTuple

import numpy as np
import orjson


def connect(port):
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def http_request(method, path, body=None):
    content = orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY) if body else b""
    head = f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    return b"%bContent-Length: %d\r\n\r\n%b" % (head.encode(), len(content), content)


def is_whole_http(reply):
    """Both servers give a length, and spell its header so."""
    if (end := reply.find(b"\r\n\r\n")) < 0:
        return False
    start = reply.index(b"content-length:") + len(b"content-length:")
    return len(reply) >= end + 4 + int(reply[start : reply.index(b"\r", start)])


def http_json(reply):
    if not reply.startswith(b"HTTP/1.1 2"):
        raise RuntimeError(reply)
    return orjson.loads(reply.partition(b"\r\n\r\n")[2])


def receive(connection):
    if not (part := connection.recv(1 << 16)):
        raise ConnectionError("the server hung up")
    return part


class BareClient:
    def __init__(self, port):
        self._socket = connect(port)

    def __call__(self, method, path, body=None):
        self._socket.sendall(http_request(method, path, body))
        reply = receive(self._socket)
        while not is_whole_http(reply):
            reply += receive(self._socket)
        return http_json(reply)


class Speed(NamedTuple):
    rate: float  # requests a second
    p50: float  # seconds
    p99: float

    @staticmethod
    def of(waits, seconds):
        return Speed(len(waits) / seconds, *np.percentile(waits, (50, 99)))


def drive(connections, requests, is_whole, seconds, at_least=0):
    """Keep a request in flight on each connection, going round the requests. Return the Speed, and the replies."""
    replies, waits, numbers, flights = {}, [], itertools.count(), {}

    def send(connection):
        number, now = next(numbers), time.perf_counter()
        if number < at_least or now < start + seconds:
            flights[connection.fileno()] = connection, number, now, b""
            connection.sendall(requests[number % len(requests)])

    with select.epoll() as poll:
        start = time.perf_counter()
        for connection in connections:
            poll.register(connection, select.EPOLLIN)
            send(connection)
        while flights:
            for descriptor, _ in poll.poll():
                connection, number, sent, reply = flights.pop(descriptor)
                if is_whole(reply := reply + receive(connection)):
                    waits.append(time.perf_counter() - sent)
                    replies[number] = reply
                    send(connection)
                else:
                    flights[descriptor] = connection, number, sent, reply
        return Speed.of(waits, time.perf_counter() - start), [replies[number] for number in range(len(replies))]
