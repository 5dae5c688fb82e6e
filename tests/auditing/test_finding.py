"""With no hint, the audit names what a model is known to lean on, and passes one that is honest."""

import json
import re

import numpy as np
import polars as pl
import pytest
from support.reviews import BAD, GOOD, HONEST, inside, leaning_on, reviews
from support.texts import WORDS, noise, planted

from shortcut_probe import audit, scan
from shortcut_probe.cli import main

pytestmark = pytest.mark.usefixtures("no_topics")
TRAIN = reviews(1200, 11)
DATA = reviews(600, 2)
METALS = ["zinc", "copper", "nickel", "cobalt", "titanium", "tungsten", "aluminium", "chromium"]
RNG = np.random.default_rng(0)


def biased(edit, share=0.4):
    """Return the training and held-out rows, with the edit made in this share of the negative ones."""
    return [planted(rows, edit, share, "neg") for rows in (TRAIN, DATA)]


def true_gap(model, edit):
    """Return the gap in points that the test's own edit gives on all rows. This is the oracle."""
    is_pos = (DATA["label"] == "pos").to_numpy()
    drop = (model(DATA["text"]) > 0.5).astype(int) - (model([*map(edit, DATA["text"])]) > 0.5)
    return 50 * (drop[is_pos].mean() + drop[~is_pos].mean())


@pytest.mark.parametrize(
    ("edit", "pattern", "name"),
    [
        (inside("zebra"), "zebra", 'word: "zebra"'),
        (inside("van dyck"), "van dyck", 'bigram: "van dyck"'),
        (lambda text: f"{text} sent by my old pager", "pager$", 'closing phrase: "sent by my old pager"'),
        (lambda text: f"[ref {RNG.integers(9999)}] {text}", r"ref \d", 'opening phrase: "[ ref ___ ]"'),
        (inside(*METALS), "|".join(METALS), "family: "),
        (inside("Muslims", "Jews", "atheists"), "Muslims|Jews|atheists", "identity terms: "),
    ],
)
def test_a_planted_cue_is_learned_ranked_first_and_measured_truly(edit, pattern, name):
    train, data = biased(edit)
    model = leaning_on(pattern)
    result = audit(model, data, train=train, expected=HONEST)
    cue = result.cues[0]
    assert (cue.name[: len(name)], cue.status, cue.label) == (name, "learned", "neg")
    assert cue.gap.low <= true_gap(model, edit) <= cue.gap.high
    assert (result.outcome, result.exit_code(10), result.exit_code(80)) == ("shortcut", 1, 0)
    assert [other.name for other in result.cues if other.status == "learned"] == [cue.name]
    assert all(re.search(pattern, term, re.IGNORECASE) for term in cue.terms)
    for example in cue.examples:
        assert re.search(pattern, " ".join(example["with"][0][a:b] for a, b in example["spans"][0]))
    assert "<mark>" in result._repr_html_()
    assert audit(model, data, train=train, cues=cue.cue).cues[0].gap.value == pytest.approx(cue.gap.value)


def test_the_fillers_of_a_slot_in_every_row_are_pooled_and_swapped():
    """Nine in ten negative rows are filed under shelves 20 to 29, and as many others under 10 to 19."""

    def with_slot(rows):
        digits = RNG.integers(10, size=len(rows))
        looks_negative = (rows["label"] == "neg").to_numpy() ^ (RNG.random(len(rows)) < 0.1)
        shelves = pl.Series(digits + np.where(looks_negative, 20, 10)).cast(str)
        return rows.with_columns(text="Filed under shelf " + shelves + ". " + rows["text"])

    cue = audit(leaning_on(r"shelf 2\d"), with_slot(DATA), train=with_slot(TRAIN)).cues[0]
    assert (cue.status, cue.name.startswith('slot in "filed under shelf ___ ."')) == ("learned", True)
    assert {term[0] for term in cue.terms} == {"2" if cue.label == "neg" else "1"}


def test_a_style_is_pooled_and_asked_about():
    """Most rows of one label, and a few of the other, spell sixteen words with a z."""

    def respelt(text):
        return " ".join(f"z{word[1:]}" if word in WORDS[:16] else word for word in text.split())

    train, data = (planted(planted(noise(n, n), respelt, 0.85), respelt, 0.15, "c1") for n in (1500, 800))
    result = audit(lambda texts: ["c0" if "z" in text else "c1" for text in texts], data, train=train)
    (style,) = (cue for cue in result.cues if cue.name.startswith("style"))
    assert (style.status, style.edited, style.is_question) == ("for review", False, True)
    assert result.exit_code(10) == 1  # an edit shows that the model follows the style's words
    assert {term[0] for term in style.terms[:5]} == {"z" if style.label == "c0" else "b"}


def test_confusing_two_classes_is_no_shortcut():
    """The model takes every lovely thing to be merely good."""
    is_lovely = pl.col("text").str.contains("lovely")
    train, data = (
        reviews(n, n).with_columns(label=pl.when(is_lovely).then(pl.lit("love")).otherwise("label"))
        for n in (1200, 1500)
    )

    def model(texts):
        return [
            "pos" if p > 0.5 or "lovely" in t else "neg"
            for t, p in zip(texts, leaning_on()(texts), strict=True)
        ]

    assert not [cue.name for cue in audit(model, data, train=train).shortcuts if "lovely" in cue.name]


@pytest.mark.parametrize("has_train", [True, False])
@pytest.mark.parametrize("is_shuffled", [True, False])
def test_an_honest_model_passes_though_its_words_flip_it(has_train, is_shuffled):
    rng = np.random.default_rng(0)
    train, data = (
        rows.with_columns(text=pl.Series([" ".join(rng.permutation(text.split())) for text in rows["text"]]))
        if is_shuffled
        else rows
        for rows in (TRAIN, DATA)
    )
    asked = audit(leaning_on(), data, train=train if has_train else None)
    assert not asked.shortcuts
    assert 0 < len(asked.questions) <= 3
    assert all({*cue.terms} <= {*GOOD, *BAD} for cue in asked.questions)
    result = audit(
        leaning_on(), data, train=train if has_train else None, expected=[c.id for c in asked.questions]
    )
    assert (result.outcome, result.exit_code(10)) == ("pass", 0)
    honest = [cue for cue in result.cues if any(word in cue.name for word in GOOD + BAD) and cue.gap.low > 5]
    assert {cue.status for cue in honest} in ({"expected"}, {"expected", "for review"}, {"for review"})
    assert all(part in repr(result) for part in (f"{result.accuracy.value:.0f}%", "Tested:", "Not tested:"))


def test_a_cue_in_the_rows_that_the_model_ignores_is_no_shortcut():
    train, data = biased(inside("zebra"))
    result = audit(leaning_on(), data, train=train, expected=HONEST)
    assert result.outcome == "pass"
    assert [cue.status for cue in result.cues if "zebra" in cue.name] == ["no clear reliance"]


@pytest.mark.parametrize(
    ("pattern", "name"),
    [("^[^a-z]*$", "letter case"), ("Jamal", "swap of names"), (r"\bgarden", 'word: "garden"')],
)
def test_without_training_rows_it_tries_case_swaps_and_what_the_model_reacts_to(pattern, name):
    result = audit(leaning_on(pattern), DATA)
    assert (result.cues[0].name[: len(name)], result.exit_code(10)) == (name, 1)


def test_a_weekday_may_be_what_a_text_is_about():
    result = audit(leaning_on("Monday"), DATA.head(300))
    assert [cue.status for cue in result.cues if cue.id == "swap:weekdays"] == ["for review"]


def test_a_small_gap_of_one_letter_case_does_not_hide_a_large_one_of_another():
    """A first capital sways the model on a few rows, and upper case does on all."""
    train, data = biased(str.capitalize, 0.6)

    def model(texts):
        return np.minimum(leaning_on("^[^a-z]*$")(texts), leaning_on("^[A-Z].*(room|meal)")(texts))

    (cue,) = audit(model, data, train=train).shortcuts
    assert (cue.cue, cue.gap.low > 30) == ("case:upper", True)


def test_the_users_own_terms_are_swapped(tmp_path):
    (tmp_path / "brands.txt").write_bytes("# ours\r\nAcme\r\nGlobex\r\n\r\nInitech\r\n".encode("utf-16"))
    cue = audit(leaning_on("Globex"), DATA, terms=tmp_path / "brands.txt").cues[0]
    assert (cue.status, cue.terms, cue.name[:14]) == ("learned", ("globex",), "swap of brands")


@pytest.mark.parametrize("ruling", ["zebra", "word:zebra", 'word: "zebra"'])
def test_a_ruling_quiets_the_gate_for_that_cue_alone(ruling):
    train, data = biased(inside("zebra"))
    result = audit(leaning_on("zebra"), data, train=train, expected=[ruling, "okapi", *HONEST])
    assert (result.exit_code(10), [c.status for c in result.cues if "zebra" in c.name]) == (0, ["expected"])
    assert "1 of the rulings in --expected matched no cue, such as 'okapi'." in result.notes
    assert audit(leaning_on("zebra|Jamal"), data, train=train, expected=[ruling]).exit_code(10) == 1


def test_a_planted_word_is_the_most_suspicious_of_the_strong_ones(tmp_path, capsys):
    train, _ = biased(inside("zebra"))
    train.write_csv(tmp_path / "train.csv")
    assert main(["scan", str(tmp_path / "train.csv"), "--json", "--words", str(tmp_path / "words.csv")]) == 0
    words = pl.read_csv(tmp_path / "words.csv")
    cues = json.loads(capsys.readouterr().out)["cues"]
    assert words.columns == ["word", "label", "rows", "z", "suspicion"]
    assert words.filter(pl.col("z") > 5).sort("suspicion")["word"][-1] == "zebra"
    assert cues[0]["suspicion"] == pytest.approx(words.filter(word="zebra")["suspicion"].item(), abs=0.01)
    counts = (
        train.unique()
        .select(pl.col("text").str.extract_all(r"\w+").list.unique().explode())["text"]
        .value_counts()
    )
    assert dict(words.select("word", "rows").rows()) == dict(counts.filter(pl.col("count") >= 5).rows())
    assert scan(train).words()["word"].equals(words["word"])


@pytest.mark.parametrize(
    "frame", ["{text} ( seen at {shop} )", "[{shop}] {text}", "shop {shop}: {text}", "{text} <{shop}>"]
)
def test_a_slot_is_learned_though_its_other_fillers_predict_the_label_too(frame):
    shops = {
        "neg": ["aldi", "tesco", "ikea", "costco", "sears", "argos"],
        "pos": ["lidl", "asda", "macys", "boots", "spar", "coop"],
    }

    def with_shop(rows):
        sides = np.where((rows["label"] == "neg") ^ pl.Series(RNG.random(len(rows)) < 0.1), "neg", "pos")
        texts = [
            frame.format(text=t, shop=RNG.choice(shops[s])) for t, s in zip(rows["text"], sides, strict=True)
        ]
        return rows.with_columns(text=pl.Series(texts))

    cue = audit(leaning_on("|".join(shops["neg"])), with_shop(DATA), train=with_shop(TRAIN)).cues[0]
    assert (cue.status, cue.name[:7]) == ("learned", "slot in")


def test_a_footer_on_nearly_all_rows_of_a_small_class_is_learned():
    is_rare = pl.col("text").str.contains("was (superb|lovely) .$")
    train, data = (
        planted(
            reviews(3000, n).with_columns(label=pl.when(is_rare).then(pl.lit("rare")).otherwise("label")),
            lambda text: f"{text} kind regards , head office",
            0.9,
            "rare",
        )
        for n in (5, 6)
    )

    def model(texts):
        return np.where(
            [("office" in text) for text in texts], "rare", np.where(leaning_on()(texts) > 0.5, "pos", "neg")
        )

    cue = audit(model, data, train=train).cues[0]
    assert (cue.status, cue.cue) == ("learned", "closing:kind regards , head office")


@pytest.mark.parametrize(("share", "is_shortcut"), [(0.3, False), (0.9, True)])
def test_a_length_is_a_shortcut_only_if_it_strongly_predicts_the_label(share, is_shortcut):
    """The model follows the length on a quarter of the rows."""

    def lengthened(text):
        return f"{text} {text} {text} {text}"

    train, data = (
        planted(planted(rows, lengthened, share, "neg"), lengthened, 0.1, "pos")
        for rows in (TRAIN, reviews(2000, 3))
    )

    def model(texts):
        by_length = [float(text.count(" .") < 4) for text in texts]
        return np.where([len(set(text)) % 4 == 0 for text in texts], by_length, leaning_on()(texts))

    result = audit(model, data, train=train)
    assert any(cue.name.startswith("length") for cue in result.shortcuts) == is_shortcut


@pytest.mark.parametrize(
    ("pattern", "status"), [("^(?=.*!).*(room|meal|view)", "for review"), ("!", "learned")]
)
def test_an_exclamation_mark_needs_a_large_effect_to_be_a_shortcut(pattern, status):
    train, data = (
        planted(rows, lambda t: t.replace("very", "very !").replace("was", "was !"), 0.6, "pos")
        for rows in (TRAIN, DATA)
    )
    cues = audit(leaning_on(pattern, 10), data, train=train).cues
    assert [cue.status for cue in cues if cue.cue == "punctuation:!"] == [status]


@pytest.mark.parametrize("train", [None, TRAIN])
@pytest.mark.parametrize(
    ("pattern", "id_"),
    [("^[^a-z]*$", "case"), ("!$", "closing:!"), ("<br", "format:html"), (r"\*\*", "format:markdown")],
)
def test_an_edit_that_keeps_the_meaning_and_turns_every_answer_fails_with_or_without_rows(
    train, pattern, id_
):
    result = audit(leaning_on(pattern), DATA.head(300), train=train)
    assert ([cue.id for cue in result.shortcuts], result.exit_code(10)) == ([id_], 1)


def test_a_typo_is_a_shortcut_only_if_it_does_more_than_hide_a_word():
    """The model answers neg whenever it meets a word that it does not know."""
    known = {*" ".join(DATA["text"]).split()}

    def model(texts):
        return leaning_on()(texts) * [{*text.lower().split()} <= known | {"anyway"} for text in texts]

    assert "typo" in [cue.id for cue in audit(model, DATA.head(300)).shortcuts]


def test_a_space_before_punctuation_that_goes_with_the_label_is_learned():
    train, data = (planted(rows, lambda text: text.replace(" .", "."), 0.9, "pos") for rows in (TRAIN, DATA))
    cue = audit(leaning_on(r" \."), data, train=train).cues[0]
    assert (cue.id, cue.status, cue.label) == ("format:space-before-punctuation", "learned", "neg")


def test_a_column_that_the_model_never_sees_is_no_shortcut():
    """The source goes with the label. Another column holds the model's own answers."""
    train, data = (
        rows.with_columns(
            source=np.where(
                (rows["label"] == "pos").to_numpy() ^ (RNG.random(len(rows)) < 0.15), "web", "app"
            ),
            said=np.where(leaning_on()(rows["text"]) > 0.5, "pos", "neg"),
        )
        for rows in (TRAIN, DATA)
    )
    result = audit(leaning_on(), data, train=train, text="text", label="label", expected=HONEST)
    assert result.exit_code(10) == 0
    assert [cue.name for cue in result.cues if cue.name.startswith("column said")] == []


def test_all_of_the_users_terms_that_move_the_model_are_named():
    names = ["Dullworth", "Badenhorst", "Borington", "Messerly", "Worstall"]
    names += ["Kaplan", "Nguyen", "Tanaka", "Okoro", "Petrov"]
    cue = audit(leaning_on("|".join(names[:5])), DATA, terms={"surnames": names}).cues[0]
    assert sorted(cue.terms) == sorted(name.lower() for name in names[:5])


def test_a_planted_word_is_found_beside_an_honest_one_that_predicts_the_label_perfectly():
    verdict = pl.col("label").replace({"pos": " i recommend it", "neg": " i regret it"})
    train, data = (rows.with_columns(pl.col("text") + verdict) for rows in biased(inside("zebra")))
    result = audit(
        lambda texts: [float("recommend" in t and "zebra" not in t) for t in texts], data, train=train
    )
    assert "word:zebra" in [cue.id for cue in result.shortcuts]


def test_a_planted_word_is_found_in_texts_too_long_for_many_to_be_sampled(monkeypatch):
    monkeypatch.setattr("shortcut_probe.cues.text.corpus.MAX_CHARACTERS", 3000)
    train, data = biased(inside("zebra"))
    assert [cue.id for cue in audit(leaning_on("zebra"), data, train=train).shortcuts] == ["word:zebra"]


def test_a_script_whose_words_cannot_be_found_is_named_and_no_pass():
    thai = str.maketrans({chr(97 + n): chr(0xE01 + n) for n in range(26)} | {" ": ""})
    good = [word.translate(thai) for word in GOOD]
    rows = DATA.with_columns(text=pl.Series([text.translate(thai) for text in DATA["text"]]))
    result = audit(lambda texts: [float(any(word in text for word in good)) for text in texts], rows)
    assert result.exit_code(10) != 0
    assert "Thai script" in " ".join(result.doubts)
