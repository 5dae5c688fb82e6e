"""A stand-in for the Hugging Face hub on localhost, which refuses things the way the hub does."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" * 6 + "c0ff"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if "/gated" in self.path and "/resolve/" in self.path:  # a gated model's listing is public
            self.reply(401, "GatedRepo")
        elif "/gated" in self.path and "/tree/" in self.path:
            self.reply(200, body=[{"type": "file", "path": "config.json", "size": 2, "oid": COMMIT}])
        elif "/gated" in self.path or "/open" in self.path:
            self.reply(200, body={"id": "acme/x", "sha": COMMIT, "siblings": [{"rfilename": "config.json"}]})
        elif "/no-such-branch" in self.path:
            self.reply(404, "RevisionNotFound")
        elif "/forbidden" in self.path:
            self.reply(403)
        else:
            self.reply(401, "RepoNotFound")

    do_HEAD = do_GET

    def reply(self, status, code=None, body=None):
        content = json.dumps(body or {}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        if code:
            self.send_header("X-Error-Code", code)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def mock_hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
