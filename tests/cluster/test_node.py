"""Answers as proxies and load balancers frame them, from a server that sends just the bytes it is given."""

import contextlib
import socket
import threading

import elastic_transport
import pytest

from lshknn.engines.cluster.node import Node

OK = b"HTTP/1.1 200 OK\r\n"
WHOLE = OK + b"Content-Length: 2\r\n\r\n{}"


@contextlib.contextmanager
def answering(*connections):
    """Each connection gives its answers, one to a request, and hangs up. Yield the node, and a count of hang-ups."""
    hung_up = threading.Semaphore(0)

    def serve():
        for answers in connections:
            with listener.accept()[0] as connection:
                for answer in answers:
                    connection.recv(4096)
                    connection.sendall(answer)
            hung_up.release()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        with contextlib.closing(Node(elastic_transport.NodeConfig("http", *listener.getsockname()))) as node:
            yield node, hung_up


def ask(node, body=b""):
    return node.exchange("POST", "/", body, "application/json", 60)


@pytest.mark.parametrize(
    "answer",
    [
        WHOLE,
        OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\n{}",
        b"HTTP/1.1 100 Continue\r\n\r\n" + WHOLE,
    ],
)
def test_an_answer_is_read_however_it_is_framed(answer):
    with answering([answer]) as (node, _):
        assert ask(node) == (200, b"{}")


@pytest.mark.parametrize("answer", [b"", WHOLE[:-1], OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n", b"SSH-2.0"])
def test_a_broken_answer_is_a_failed_connection(answer):
    with answering([answer]) as (node, _), pytest.raises(elastic_transport.ConnectionError):
        ask(node)


def test_a_connection_is_used_again_until_the_node_closes_it():
    with answering([WHOLE, WHOLE], [WHOLE]) as (node, hung_up):
        assert ask(node) == ask(node) == (200, b"{}")
        hung_up.acquire()
        assert ask(node) == (200, b"{}")


def test_a_refusal_is_read_even_if_the_body_could_not_be_sent():
    with answering([b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"]) as (node, _):
        assert ask(node, bytes(50 << 20)) == (413, b"")
