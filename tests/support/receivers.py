"""Run local mocks of the receivers. Each refuses what the real one is documented to refuse."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

from latentwatch.service.runtime.harness import wait_for

SECRET = "whsec_" + "bGF0ZW50d2F0Y2gtdGVzdC1zZWNyZXQtMDEy"
ROUTING_KEY = "0123456789abcdef" * 2
PATH = "/services/the-secret-part"


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # replicas connect all at once

    def handle_error(self, *_):
        """A sender has given up."""


class Endpoint:
    """`replies` are given first, one a request: a status, or a status and headers. `hang` holds every request."""

    success = 200

    def __init__(self):
        self.replies, self.hang = [], False
        self.taken, self.headers, self.times, self.refused = [], [], [], []
        self._closed, endpoint = threading.Event(), self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                status, headers = endpoint._answer(body, {k.lower(): v for k, v in self.headers.items()})
                self.send_response_only(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()

        self._server = _Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}{PATH}"

    def _answer(self, body, headers):
        self.times.append(time.monotonic())
        self.headers.append(headers)
        if self.hang:
            self._closed.wait()
        if self.replies:
            reply = self.replies.pop(0)
            return reply if isinstance(reply, tuple) else (reply, {})
        try:
            assert headers["content-type"] == "application/json"
            self.check(body, headers)
        except (AssertionError, KeyError, WebhookVerificationError) as error:
            self.refused.append(error)
            return 400, {}
        self.taken.append(json.loads(body))
        return self.success, {}

    def check(self, body, headers):
        pass

    def wait(self, count):
        wait_for(lambda: len(self.taken) >= count or self.refused, f"{count} messages")
        assert not self.refused
        return self.taken

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()


class SignedWebhook(Endpoint):
    def check(self, body, headers):
        Webhook(SECRET).verify(body, headers)
        assert "." not in headers["webhook-id"]
        assert len(body) < 20_000


class Slack(Endpoint):
    def check(self, body, headers):
        message = json.loads(body)
        assert 0 < len(message["text"]) <= 40_000
        assert len(message["blocks"]) <= 50
        texts = [message["text"]]
        for block in message["blocks"]:
            for element in block.get("elements") or [block["text"]]:
                assert 0 < len(element["text"]) <= (150 if block["type"] == "header" else 3000)
                texts.append(element["text"])
        for text in texts:
            # Beside our own link and date, an angle bracket could be a mention, and a bare & a broken entity.
            rest = re.sub(r"<(https?://[^<>]+|!date\^[^<>]+)>", "", text)
            assert not re.search(r"[<>]|&(?!amp;|lt;|gt;)", rest), rest


class PagerDuty(Endpoint):
    success = 202

    def __init__(self):
        super().__init__()
        self.open = set()

    def check(self, body, headers):
        event = json.loads(body)
        assert len(body) <= 512_000
        assert event["routing_key"] == ROUTING_KEY
        assert len(event["dedup_key"]) <= 255
        if event["event_action"] == "resolve":
            return self.open.discard(event["dedup_key"])
        payload = event["payload"]
        assert event["event_action"] == "trigger"
        assert 0 < len(payload["summary"]) <= 1024
        assert payload["source"]
        assert payload["severity"] in ("critical", "error", "warning", "info")
        self.open.add(event["dedup_key"])
