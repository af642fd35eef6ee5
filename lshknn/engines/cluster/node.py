"""HTTP/1.1 to one node, over connections that are kept open.

A general client such as urllib3 takes longer over a request than the cluster does over a small search.
"""

import contextlib
import logging
import socket
import ssl

import elastic_transport
import httptools
from urllib3.util import wait_for_read

log = logging.getLogger("lshknn")
READ_BYTES = 1 << 16


class _Response:
    """What the parser has found so far."""

    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self.on_body = self.parts.append
        self.status, self.is_framed, self.is_whole, self.keeps_alive = 0, False, False, False
        self._parser = httptools.HttpResponseParser(self)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.is_framed |= name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        self.status, self.keeps_alive = self._parser.get_status_code(), self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self.is_whole = self.status >= 200  # a lower status only precedes the answer

    def read(self, connection: socket.socket) -> None:
        try:
            while not self.is_whole and (data := connection.recv(READ_BYTES)):
                self._parser.feed_data(data)
        finally:
            del self._parser  # the two refer to each other, which would keep the body until a collection
        if not self.is_whole and (self.is_framed or self.status < 200):
            raise ConnectionResetError("it closed the connection")


class Node(elastic_transport.BaseNode):
    def __init__(self, config: elastic_transport.NodeConfig) -> None:
        super().__init__(config)
        self._idle: list[socket.socket] = []
        host = f"[{config.host}]" if ":" in config.host else config.host
        port = "" if config.port == {"http": 80, "https": 443}[config.scheme] else f":{config.port}"
        headers = {"host": host + port, "user-agent": "lshknn", **config.headers}
        self._head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())

    def exchange(self, method: str, target: str, body: bytes, kind: str, timeout: float) -> tuple[int, bytes]:
        """The status and body of the answer. Where none comes, it raises elastic_transport's error."""
        head = f"{method} {self.path_prefix}{target} HTTP/1.1\r\n{self._head}"
        request = f"{head}content-type: {kind}\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body
        try:
            response = self._exchange(request, timeout)
        except TimeoutError:
            raise elastic_transport.ConnectionTimeout("timed out") from None
        except ssl.SSLEOFError as error:
            raise elastic_transport.ConnectionError(str(error)) from None
        except ssl.SSLError as error:
            raise elastic_transport.TlsError(str(error)) from None
        except (OSError, UnicodeError, httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise elastic_transport.ConnectionError(f"{self.base_url}: {error}") from None
        log.debug("%s %r %s: %d", method, self, target, response.status)
        return response.status, b"".join(response.parts)

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _exchange(self, request: bytes, timeout: float) -> _Response:
        connection, response = self._connection(timeout), _Response()
        try:
            with contextlib.suppress(ConnectionError, ssl.SSLEOFError):  # a refusal of the body may be there to read
                connection.sendall(request)
            response.read(connection)
        finally:
            if response.is_whole and response.keeps_alive and len(self._idle) < self.config.connections_per_node:
                self._idle.append(connection)
            else:
                connection.close()
        return response

    def _connection(self, timeout: float) -> socket.socket:
        with contextlib.suppress(IndexError):
            while wait_for_read(connection := self._idle.pop(), 0):  # the node has closed it
                connection.close()
            if connection.gettimeout() != timeout:
                connection.settimeout(timeout)
            return connection
        connection = socket.create_connection((self.host, self.port), timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        trust = self.config.ssl_context
        return trust.wrap_socket(connection, server_hostname=self.host) if trust else connection
