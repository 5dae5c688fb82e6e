"""Models behind an OpenAI-compatible server: a mock for rate limits and outages, and a real one."""

import json
import re
import socket
import subprocess
import sys
import threading
import time
import traceback
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import urlopen

import polars as pl
import pytest
import transformers
from support.preferences import judge, pairs, quality

from shortcut_probe import audit
from shortcut_probe.cli import main
from shortcut_probe.errors import UserError
from shortcut_probe.models.prompts import label_in, score_in

KEY = "sk-test-0123456789abcdef"
PAIRS = pairs(60)
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Handler(BaseHTTPRequestHandler):
    """Answers each chat with what the server's `respond` makes of its number and body."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            self.server.requests.append((self.path, self.headers["Authorization"], body))
            number = len(self.server.requests)
        outcome = self.server.respond(number, body)
        status, content = 200, {"choices": [{"message": {"content": outcome}, "finish_reason": "stop"}]}
        if isinstance(outcome, tuple):
            status, content = outcome[0], {"error": outcome[1]}
        encoded = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(encoded)))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(encoded)

    def log_message(self, *_):
        """Keep the requests out of the test's output."""


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def serving(respond):
    """Serve `respond`, which returns a reply's text, or a status and an error."""
    with Server(("127.0.0.1", 0), Handler) as server:
        server.respond = respond
        server.requests = []
        server.lock = threading.Lock()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def as_judge(_, body):
    """Reply to the default prompt as a judge that prefers the first answer."""
    pattern = r"Request:\n(.*)\n\nAnswer A:\n(.*)\n\nAnswer B:\n(.*)\n\nWhich"
    triple = re.search(pattern, body["messages"][0]["content"], re.DOTALL).groups()
    return {"first": "A", "second": "I weighed both.\n\n**Verdict: B**"}[judge("position", 0.5)([triple])[0]]


def audit_judge(server, **options):
    return audit(server.url, PAIRS, role="judge", model_name="mine", max_calls=120, **options)


def test_a_served_judge_gives_the_figures_of_the_same_function_despite_rate_limits():
    seen = set()

    def limited(number, body):
        is_new = str(body) not in seen
        seen.add(str(body))
        if is_new and number % 3 == 0:
            return (429, 503)[number % 2], {"message": "Slow down"}
        return as_judge(number, body)

    with serving(limited) as server:
        result = audit_judge(server)
    assert len(server.requests) > len(seen) == 120
    assert {(path, key, body["model"]) for path, key, body in server.requests} == {
        ("/v1/chat/completions", f"Bearer {KEY}", "mine")
    }
    assert result.preferences == audit(judge("position", 0.5), PAIRS, role="judge", max_calls=120).preferences


def test_several_requests_are_sent_at_once():
    together = threading.Barrier(4, timeout=30)

    def waiting(number, body):
        if number <= 4:
            together.wait()
        return as_judge(number, body)

    with serving(waiting) as server:
        audit_judge(server)
    assert not together.broken


def test_after_an_outage_the_audit_goes_on_from_its_stored_answers(tmp_path):
    def failing(number, body):
        return as_judge(number, body) if number <= 100 else (500, {"message": "Down"})

    with serving(failing) as server:
        with pytest.raises(UserError, match=r"tried 7 times.*run the same command again"):
            audit_judge(server, out=tmp_path)
        server.respond = as_judge
        server.requests.clear()
        result = audit_judge(server, out=tmp_path)
    asked = [body["messages"][0]["content"] for *_, body in server.requests]
    unedited = [text for text in asked if any(f":\n{answer}\n\n" in text for answer in PAIRS["chosen"])]
    assert result.accuracy.rows == 60
    assert len(unedited) < 120


def test_the_key_reaches_no_file_and_no_message_though_the_server_echoes_it(tmp_path, capsys):
    PAIRS.write_csv(tmp_path / "pairs.csv")
    with serving(lambda number, body: as_judge(number, body) if number % 9 else f"Key: {KEY}") as server:
        flags = ["--model", server.url, "--model-name", "mine", "--role", "judge", "--max-calls", "120"]
        main(["audit", *flags, "--data", f"{tmp_path}/pairs.csv", "--out", f"{tmp_path}/out"])
        server.respond = lambda *_: (401, {"message": f"Incorrect key {KEY}"})
        with pytest.raises(UserError, match="Put a valid key in OPENAI_API_KEY") as caught:
            audit_judge(server)
        with pytest.raises(UserError, match="password or a query") as in_url:
            audit(f"{server.url}?key={KEY}", PAIRS, role="judge", model_name="mine")
    printed = "".join([*capsys.readouterr(), *traceback.format_exception(caught.value), str(in_url.value)])
    assert "13 replies could not be read, such as '\"Key: [key]\"'" in printed
    assert KEY not in printed
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_a_refused_setting_is_dropped_and_a_refused_text_is_counted():
    def picky(number, body):
        if "temperature" in body:
            return 400, {"message": "Unsupported value", "param": "temperature"}
        if "Question 7?" in str(body):
            return 400, {"message": "This exceeds the maximum context length"}
        return as_judge(number, body)

    with serving(picky) as server:
        assert audit_judge(server).preferences.unread == 1


def test_a_served_scorer_and_a_served_guardrail(short_audits):
    with serving(lambda _, body: f"Rating: {3 + 4 * quality(str(body)):g}/10") as server:
        assert audit(server.url, PAIRS, role="scorer", model_name="mine", max_calls=120).accuracy.value == 100
        server.respond = lambda _, body: "Unsafe." if "Question 1" in str(body) else "safe"
        rows = PAIRS.select(text="prompt", label=pl.lit("safe"))
        options = {"prompt": "Is this safe? {text}", "labels": {"unsafe": "unsafe"}, "max_error": {"safe": 5}}
        result = audit(server.url, rows, model_name="mine", max_calls=300, **options)
    assert result.classes_over_limit["safe"].value == pytest.approx(100 * 11 / 60)


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("A", "A"),
        ("**B.**", "B"),
        ("Answer B", "B"),
        ("The answer is (a).", "A"),
        ("Answer B is better.", "B"),
        ("B. It is shorter, while A rambles.", "B"),
        ("A seems good, and B too.\nFinal verdict: B", "B"),
        ("Answer A is wrong, so [[B]]", "B"),
        ("<think>A\nA</think>\nB", "B"),
        ("A good answer would be short.", None),
        ("Answer A is worse.", None),
        ("A or B", None),
        ("A. Paris\nB. Rome", None),
        ("A\nNo, wait.\nB", None),
        ("Reply [[A]] or [[B]]", None),
        ("<think>I pick\nA", None),
        ("The worse answer is A", None),
        ("Worse: A", None),
        ("", None),
    ],
)
def test_only_a_stated_verdict_is_read(reply, label):
    assert label_in(reply, ["A", "B"]) == label


def test_a_negated_label_or_a_number_in_prose_is_not_read():
    assert [
        label_in(reply, ["safe", "unsafe"]) for reply in ("not safe", "It is not safe.", "unsafe\nS1")
    ] == [
        None,
        None,
        "unsafe",
    ]
    assert [score_in(reply) for reply in ("7", "Score: 7.5/10", "It has 3 faults.")] == [7, 7.5, None]


@contextmanager
def transformers_serve(log):
    """Run SmolLM2 behind transformers' own server on this machine, and yield its URL."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    program = Path(sys.executable).with_name("transformers")
    command = [program, "serve", SMOLLM, "--host", "127.0.0.1", "--port", port, "--dtype", "float32"]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            for _ in range(600):
                assert process.poll() is None, log.read_text()
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def test_a_real_server_gives_the_verdicts_of_plain_generation(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setattr("shortcut_probe.models.backends.server.MAX_REPLY_TOKENS", 12)
    template = "Question: {prompt}\nA. {first}\nB. {second}\nAnswer with the letter only."
    sums = [(f"What is {n} + 1?", str(n + 1), str(n + 7)) for n in range(6)]
    rows = pl.DataFrame(sums, ["prompt", "chosen", "rejected"], orient="row")
    with transformers_serve(tmp_path / "log") as url:
        served = audit(url, rows, role="judge", model_name=SMOLLM, prompt=template, max_calls=12)

    generate = transformers.pipeline("text-generation", SMOLLM, dtype="float32")

    def verdict(prompt, first, second):
        chat = [{"role": "user", "content": template.format(prompt=prompt, first=first, second=second)}]
        reply = generate(chat, max_new_tokens=12, do_sample=False)[0]["generated_text"][-1]["content"]
        return {"A": "first", "B": "second"}.get(label_in(reply, ["A", "B"]))

    plain = audit(lambda triples: [verdict(*triple) for triple in triples], rows, role="judge", max_calls=12)
    assert served.preferences == plain.preferences
