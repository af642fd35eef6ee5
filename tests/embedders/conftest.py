import base64
import json
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from lshknn import embedders


def bag_of_words(text):
    return np.bincount([zlib.crc32(word.encode()) % 32 for word in text.split()], minlength=32).astype("<f4")


class EmbeddingsApi(BaseHTTPRequestHandler):
    """POST /v1/embeddings, with the limits and replies of OpenAI's reference. A token is four bytes."""

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        texts = body["input"]
        server.sizes.append(len(texts))
        if self.headers["authorization"] != "Bearer sk-right":
            return self.refuse(401, f"Incorrect API key provided: {self.headers['authorization'][7:]}")
        if (self.path, body["model"]) != ("/v1/embeddings", "bag"):
            return self.refuse(404, "The model does not exist")
        if server.busy:
            server.busy -= 1
            return self.refuse(429, "Rate limit reached")
        tokens = [len(text.encode()) / 4 for text in texts]
        if len(texts) > server.most or sum(tokens) > 300_000 or not 0 < min(tokens) <= max(tokens) <= 8192:
            server.refusals += 1
            return self.refuse(400, "The input is past the maximum context length")
        is_packed = body.get("encoding_format") == "base64" and server.packs
        vectors = [base64.b64encode(v).decode() if is_packed else v.tolist() for v in map(bag_of_words, texts)]
        data = [{"object": "embedding", "index": i, "embedding": vector} for i, vector in enumerate(vectors)]
        return self.reply(200, {"object": "list", "model": "bag", "data": server.arrange(data), "usage": {}})

    def refuse(self, status, message):
        self.reply(status, {"error": {"message": message, "type": "invalid_request_error", "code": None}})

    def reply(self, status, document):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("retry-after-ms", "5")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), EmbeddingsApi) as server:
        vars(server).update(sizes=[], busy=0, refusals=0, most=2048, packs=True, arrange=lambda data: data[::-1])
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "sk-right")
        monkeypatch.setattr(embedders, "_loaded", {})
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()
