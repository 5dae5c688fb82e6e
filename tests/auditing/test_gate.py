"""The audit as a gate: baselines, rulings, the summary, and a headline that fits the exit code."""

import re
import shutil
import zlib
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from support.reviews import inside, leaning_on, reviews
from support.studies import ROOT
from support.texts import planted

from shortcut_probe import AuditResult, audit, compare
from shortcut_probe.auditing.judging.reliance import Reliance
from shortcut_probe.auditing.judging.rulings import match_rulings, rulings_file, rulings_on
from shortcut_probe.auditing.policy.cues import POLICY, TOO_FEW
from shortcut_probe.auditing.policy.doubts import too_few_rows
from shortcut_probe.auditing.summary import summary
from shortcut_probe.cli import main
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.cues.term_lists import load_term_lists
from shortcut_probe.cues.text.corpus import Corpus
from shortcut_probe.discovery.candidate import Corpora, Evidence
from shortcut_probe.errors import UserError

pytestmark = pytest.mark.usefixtures("no_topics")
GROUPS = inside("Muslims", "Jews", "atheists")
TRAIN, DATA, OTHER = (planted(reviews(rows, rows), GROUPS, 0.4, "neg") for rows in (700, 600, 601))


def with_gap(gap, pattern="Muslims|Jews|atheists"):
    """Return a model with about this gap, in points, on the cue that the pattern matches.

    It follows the cue on twice that percent of the texts, which are picked by a hash of their other words.
    """

    def model(texts):
        chance = [zlib.crc32(" ".join(re.findall(r"\b[a-z]{4,7}\b", text)).encode()) % 100 for text in texts]
        return np.where(np.array(chance) < 2 * gap, leaning_on(pattern)(texts), leaning_on()(texts))

    return model


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    """Return the folder of an audit that fails, with a gap of about 18 points on the identity terms."""
    out = tmp_path_factory.mktemp("baseline")
    audit(with_gap(18), DATA, train=TRAIN, out=out, fail_above=10)
    return out


def test_a_failing_headline_names_the_cue_its_cost_and_the_next_step(baseline):
    result = AuditResult.load(baseline)
    cue = result.cues[0]
    assert (result.exit_code(), cue.id) == (1, "list:identity terms")
    assert result.sentence.startswith(f"Failed. The model leans on a shortcut ({cue.name}).")
    assert f"lose about {cue.cost.value:.0f} points" in result.sentence
    assert "shortcut-probe repair" in result.sentence
    assert len({cue.id for cue in result.cues}) == len(result.cues)
    costs = [round(cue.cost.value, 1) for cue in result.cues if cue.status == "for review"]
    assert costs == sorted(costs, reverse=True) != []


@pytest.mark.parametrize(
    ("model", "expected", "code", "words"),
    [
        (with_gap(18), [], 0, "Passed: no shortcut over your limit of 10 points is new or has grown"),
        (with_gap(38), [], 1, "Its gap has grown from"),
        (with_gap(38), ["identity terms"], 1, "Its gap has grown from"),
        (
            lambda texts: np.minimum(with_gap(18)(texts), leaning_on("<br />")(texts)),
            [],
            1,
            "It is new since",
        ),
    ],
)
def test_against_a_baseline_only_a_new_or_grown_shortcut_fails(baseline, model, expected, code, words):
    result = audit(model, OTHER, train=TRAIN, baseline=baseline, expected=expected, fail_above=10)
    assert (result.exit_code(10), words in result.sentence) == (code, True)


def test_a_likely_cue_that_had_too_few_rows_in_the_baseline_too_is_no_doubt():
    few = Reliance(
        name="length",
        edited=False,
        status=TOO_FEW,
        label="neg",
        predicts_label_in_train=True,
        train_coverage=0.5,
    )
    few = replace(few, evidence=Evidence("trait", correlation=0.9))
    for before, doubt_count in ((None, 1), (few, 0)):
        cue = replace(few, change=POLICY.change_since(before, few))
        assert len(list(too_few_rows([cue], 500))) == doubt_count


def test_a_baselines_cue_is_measured_again_though_nothing_would_find_it():
    old = audit(with_gap(18, "okapi"), DATA, cues="word:okapi")
    result = audit(with_gap(45, "okapi"), DATA, baseline=old)
    assert [(cue.id, cue.change) for cue in result.failing()] == [("word:okapi", "grown")]


def test_the_command_refuses_a_baseline_that_it_cannot_read_or_would_replace(baseline, tmp_path, capsys):
    DATA.write_csv(tmp_path / "data.csv")
    flags = ["audit", "--model=absent:model", f"--data={tmp_path}/data.csv", f"--out={baseline}"]
    for name, message in ((baseline, "would overwrite"), (tmp_path / "data.csv", "not a finished audit")):
        assert main([*flags, f"--baseline={name}"]) == 2
        assert message in capsys.readouterr().err


def test_the_rulings_file_accepts_nothing_until_it_is_edited_and_is_then_kept(baseline, tmp_path):
    result = AuditResult.load(baseline)
    result.save(tmp_path)
    rulings = tmp_path / "rulings.txt"
    text = rulings.read_text()
    assert all(line.startswith("# ") for line in text.split("\n") if line)
    for cue in result.cues:
        text = text.replace(f"# {cue.id}\n", f"{cue.id}\n")
    rulings.write_text(text)
    again = audit(with_gap(18), DATA, train=TRAIN, out=tmp_path, expected=rulings, fail_above=10)
    assert (again.outcome, again.exit_code(), again.sentence[:7]) == ("pass", 0, "Passed.")
    assert {cue.id for cue in again.cues} == {cue.id for cue in result.cues}
    assert rulings.read_text() == text


@pytest.mark.parametrize(
    ("spec", "line", "matches"),
    [
        ("terms:jews,muslims,gay", 'identity terms: "muslims", "jews", "women" and 43 more', True),
        ("terms:jews,muslims,gay", "list:identity terms", True),
        ("word:jews", "list:identity terms", True),
        ("terms:otter,heron,gecko,llama", 'family: "heron", "otter", "bison" and 43 more', True),
        ("terms:otter,heron,gecko,llama", "family:bison,heron,otter", True),
        ("terms:otter,heron,gecko,llama", "terms:otter,zinc,iron", False),
        ("terms:otter,heron,gecko,llama", 'family: "zinc", "iron", "tin" and 2 more', False),
        ("terms:otter,heron", "word:otter", False),
        ("word:zebra", "word:zebra", True),
        ("word:zebra", 'word: "zebra"', True),
        ("word:okapi", 'word: "zebra"', False),
        ("length:at-least-12", "length: at least 14 words", True),
        ("upper", "upper", True),
        ("format:html", "format:markdown", False),
    ],
)
def test_a_ruling_outlasts_small_changes_in_a_cue_and_fits_no_other(spec, line, matches):
    rows = DATA.with_columns(text_pair=pl.lit(None, pl.String))
    candidate = Corpora(Corpus(rows), rows, ["text"], load_term_lists(None)).candidate(parse_cue(spec, False))
    assert bool(rulings_on(candidate, [line])) == matches


@pytest.mark.parametrize("name", ["<b>|[a](http://b) **c** `d` @e", ":joy: GH-12 #3", "``` a) \\|"])
def test_the_summary_has_the_headline_and_shows_users_text_as_text(baseline, name):
    result = AuditResult.load(baseline)
    render = MarkdownIt().enable("table").render
    assert result.sentence[:39] in render((baseline / "summary.md").read_text())
    cue = replace(result.cues[0], name=name, label=name)
    page = render(summary(replace(result, cues=[cue], doubts=[f"Why {name}?"])))
    assert page.count(f"<code>{escapeHtml(name)}</code>") >= 2  # in the verdict, and in the cue's own line
    page = re.sub(r"<strong>(Next:|unknown|\d+%)</strong>", "", page)
    outside_code = re.sub("<code>.*?</code>", "", page)
    assert not re.search("<b>|<a |<strong>|[@#`]|http://|:joy:|GH-", outside_code)


@pytest.mark.parametrize("change", ["copied", "edited"])
def test_no_summary_still_says_passed_after_a_failure(baseline, tmp_path, change):
    failed = AuditResult.load(baseline)
    replace(failed, fail_above=90, doubts=[]).save(tmp_path)
    assert "Passed" in (tmp_path / "summary.md").read_text()
    if change == "copied":
        shutil.rmtree(tmp_path / ".shortcut-probe")
    else:
        (tmp_path / "summary.md").write_text((tmp_path / "summary.md").read_text() + "My note.")
    earlier = (tmp_path / "summary.md").read_text()
    failed.save(tmp_path)
    assert (tmp_path / "summary.md").read_text() == (baseline / "summary.md").read_text()
    assert AuditResult.load(tmp_path / "baseline.json").sentence == failed.sentence
    assert [file.read_text() for file in tmp_path.glob(".shortcut-probe/earlier/summary*")] == [earlier]


def test_a_summary_that_the_user_wrote_stays(baseline, tmp_path):
    (tmp_path / "summary.md").write_text("Passed my exams.")
    AuditResult.load(baseline).save(tmp_path)
    assert (tmp_path / "summary.md").read_text() == "Passed my exams."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_baseline_to_commit_has_every_cue_and_no_row(baseline, tmp_path, encoding):
    whole = AuditResult.load(baseline)
    text = (baseline / "baseline.json").read_text()
    assert any(row in whole.to_json() for row in DATA["text"])
    assert not any(row in text for row in [*DATA["text"], *TRAIN["text"]])
    (tmp_path / "shortcuts.json").write_text(text, encoding)
    cues = AuditResult.load(tmp_path / "shortcuts.json").cues
    assert cues == [replace(cue, examples=(), mistakes=()) for cue in whole.cues]


def test_a_loaded_baseline_is_never_overwritten(baseline):
    with pytest.raises(UserError, match="would overwrite"):
        audit(lambda texts: 1 / 0, DATA, out=baseline, baseline=AuditResult.load(baseline))


@pytest.mark.parametrize(
    ("status", "change"),
    [("for review", "new"), ("no clear reliance", "new"), ("learned", "known"), ("expected", "known")],
)
def test_a_shortcut_is_known_only_if_it_was_one_or_was_accepted(baseline, status, change):
    now = AuditResult.load(baseline).shortcuts[0]
    assert POLICY.change_since(replace(now, status=status), now) == change


@pytest.mark.parametrize("comment", ["", "  # our desk sorts by this", " #why"])
@pytest.mark.parametrize(
    "spec", ["word:\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645", "phrase:big # sale"]
)
def test_the_id_that_the_rulings_file_offers_accepts_its_cue(baseline, spec, comment):
    rows = DATA.with_columns(text_pair=pl.lit(None, pl.String))
    corpora = Corpora(Corpus(rows), rows, ["text"], load_term_lists(None))
    own, other = (corpora.candidate(parse_cue(each, False)) for each in (spec, "word:big"))
    cue = replace(AuditResult.load(baseline).shortcuts[0], id=own.target.id)
    line = rulings_file([cue], []).splitlines()[-1].removeprefix("# ")
    assert line == own.target.id
    assert match_rulings([line + comment], [own, other], corpora.topics) == [(line + comment, own)]


@pytest.mark.usefixtures("short_audits")
def test_a_seed_fixes_the_run():
    first, same, other = (audit(with_gap(18), DATA, max_rows=200, seed=seed) for seed in (3, 3, 4))
    assert first.cues == same.cues != other.cues


@pytest.mark.parametrize(("a", "b", "code"), [(18, 45, 1), (45, 18, 0), (45, 45, 0)])
def test_compare_fails_if_the_second_model_leans_more(a, b, code):
    result = compare(with_gap(a), with_gap(b), DATA, cues="word:Jews", fail_above=10)
    assert (result.exit_code(), result.sentence[:6]) == (code, "Failed" if code else "Passed")


@pytest.mark.usefixtures("short_audits")
def test_the_docs_test_and_job_run_as_they_stand(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs/gate.md").read_text()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    TRAIN.write_csv("train.csv")
    DATA.write_csv("dev.csv")
    (tmp_path / "gated.py").write_text(
        "from support.reviews import leaning_on\nmodel = leaning_on('Jews|Muslims')"
    )
    page = page.replace("my-model", "gated.py:model")
    first, job = (line.split() for line in re.findall(r"shortcut-probe (audit .*)", page.replace("\\\n", "")))
    assert main(first) == 0
    (tmp_path / "shortcuts.json").write_text((tmp_path / "audit/baseline.json").read_text())
    assert main(job) == 0
    assert capsys.readouterr().out.count("Passed: no shortcut over your limit") == 1
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    namespace["test_no_new_shortcut"]()
