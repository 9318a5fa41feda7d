"""A provider on 127.0.0.1. It needs only the standard library, so that it also runs beside the oldest clients."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serving(handler):
    """Gives the URL."""

    class Quiet(handler):
        def log_message(self, *_):
            pass

        def handle(self):
            with suppress(ConnectionError):  # a cancelled request
                super().handle()

    with ThreadingHTTPServer(("127.0.0.1", 0), Quiet) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


class Endpoint:
    """Answers a request with `answer(body)`, which gives a reply, or a status and a reply."""

    def __init__(self):
        self.requests, self.answer = [], None

    @contextmanager
    def client(self, kind):
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                endpoint.requests.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                answer = endpoint.answer(body)
                status, reply = answer if isinstance(answer, tuple) else (200, answer)
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

        with serving(Handler) as url:
            yield kind(base_url=url, api_key="-", max_retries=0)


def completion(text, finish_reason="stop", **fields):
    said = {"role": "assistant", "content": text, **fields}
    return {"choices": [{"index": 0, "finish_reason": finish_reason, "message": said}]}


def message(text, stop_reason="end_turn"):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    content = [thinking, {"type": "text", "text": text[:2]}, {"type": "text", "text": text[2:]}]
    return {"type": "message", "role": "assistant", "content": content, "stop_reason": stop_reason}


def embeddings(vectors):
    return {"data": [{"index": at, "embedding": vector} for at, vector in enumerate(vectors)]}
