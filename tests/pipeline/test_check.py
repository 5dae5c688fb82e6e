import pytest
from support.studies import run_in_process, small_config

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.manifest import read_manifest


@pytest.fixture
def check(tmp_path):
    def run(model, **overrides):
        plan = run_in_process(small_config(model, results_dir=tmp_path, **overrides), until="check")
        return read_manifest(plan.jobs("check")[0].path(""))

    return run


def test_an_uncased_tokenizer_is_refused_for_capitalization_only(check, tiny_model):
    uncased = tiny_model("bert", lowercase=True)
    with pytest.raises(UserError, match=r"is uncased.*never see the capitalization cue.*Use a cased model"):
        check(uncased)
    assert check(uncased, shortcuts="speaker_prefix")["packed"]
    assert check(tiny_model("bert"))["architecture"] == "BertForSequenceClassification"


@pytest.mark.network
def test_a_real_uncased_model_is_refused(check):
    with pytest.raises(UserError, match="all-MiniLM-L6-v2 is uncased"):
        check("sentence-transformers/all-MiniLM-L6-v2")


def test_a_length_beyond_the_models_positions_is_refused(check, tiny_model):
    with pytest.raises(UserError, match=r"tokens.max_length is 129.*at most 128"):
        check(tiny_model("roberta"), tokens={"max_length": 129})
