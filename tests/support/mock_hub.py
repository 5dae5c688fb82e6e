"""A stand-in for the Hugging Face hub on localhost, which refuses things the way the hub does."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" * 6 + "c0ff"


class Handler(BaseHTTPRequestHandler):
    """Answers by the words in a request's path, so a test picks a refusal by its model's name or revision."""

    def do_GET(self):
        """Answer as the hub does. To an anonymous user, a repository that does not exist is a 401."""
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
        """Send a JSON response. `code` is the hub's name for the error, which its client reads."""
        content = json.dumps(body or {}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        if code:
            self.send_header("X-Error-Code", code)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        """Keep the requests out of the test's output."""
        pass


@contextmanager
def mock_hub():
    """Serve the stand-in on a free port, and yield its address for HF_ENDPOINT."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
