"""Tiny random classifiers of many architectures, and the oracle that scores them: plain transformers."""

import numpy as np
import torch
import transformers as tf
from support.tiny_models import CONFIGS, GROUPED, SIZE, decoder_tokenizer, encoder_tokenizer
from tokenizers import processors

# ENCODERS and DECODERS map a name to a function that makes its config from further settings.
SEQ2SEQ = {"d_model": 16, "eos_token_id": 3, "decoder_start_token_id": 3}
ENCODERS = {
    **{name: CONFIGS[name] for name in ("bert", "distilbert", "roberta", "convbert")},
    "albert": lambda **extra: tf.AlbertConfig(**SIZE, embedding_size=8, **extra),
    "electra": lambda **extra: tf.ElectraConfig(**SIZE, embedding_size=8, **extra),
    "mpnet": lambda **extra: tf.MPNetConfig(**SIZE, **extra),
    "deberta_v3": lambda **extra: tf.DebertaV2Config(
        **SIZE, pooler_hidden_size=16, relative_attention=True, pos_att_type=["p2c", "c2p"], **extra
    ),
    "modernbert_mean": lambda **extra: tf.ModernBertConfig(
        **SIZE, classifier_pooling="mean", bos_token_id=2, eos_token_id=3, **extra
    ),
    "xlnet": lambda **extra: tf.XLNetConfig(d_model=16, n_layer=2, n_head=2, d_inner=32, **extra),
    "bart": lambda **extra: tf.BartConfig(
        **SEQ2SEQ, encoder_layers=2, decoder_layers=2, encoder_attention_heads=2, decoder_attention_heads=2,
        encoder_ffn_dim=32, decoder_ffn_dim=32, **extra,
    ),
    "t5": lambda **extra: tf.T5Config(**SEQ2SEQ, d_kv=8, d_ff=32, num_layers=2, num_heads=2, **extra),
}  # fmt: skip
DECODERS = {
    **{name: CONFIGS[name] for name in ("gpt2", "llama", "gemma3")},
    "qwen2": lambda **extra: tf.Qwen2Config(**SIZE, num_key_value_heads=1, **extra),
    "qwen3": lambda **extra: tf.Qwen3Config(**SIZE, **GROUPED, **extra),
    "mistral": lambda **extra: tf.MistralConfig(**SIZE, **GROUPED, **extra),
    "gpt_neox": lambda **extra: tf.GPTNeoXConfig(**SIZE, **extra),
    # Its last state is narrower than the others.
    "opt": lambda **extra: tf.OPTConfig(
        hidden_size=16, num_hidden_layers=2, num_attention_heads=2, ffn_dim=32, word_embed_proj_dim=8, **extra
    ),
}
ARCHITECTURES = ENCODERS | DECODERS


def tiny_classifier(architecture, labels=("c0", "c1"), kind=tf.AutoModelForSequenceClassification, **config):
    """Return a model with fixed random weights, and its tokenizer. Further keywords go into its config."""
    if architecture in DECODERS:
        tokenizer = decoder_tokenizer(with_start=architecture != "gpt2")
        config = {"bos_token_id": 1, "eos_token_id": 0, "pad_token_id": None} | config
    else:
        tokenizer = encoder_tokenizer(lowercase=False, with_types=architecture == "bert")
        config = {"pad_token_id": 1} | config
    if architecture == "xlnet":  # it pools the last token, and pads on the left
        tokenizer.padding_side = "left"
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            "$A [SEP] [CLS]", "$A [SEP] $B [SEP] [CLS]", [("[SEP]", 3), ("[CLS]", 2)]
        )
    config |= {"vocab_size": len(tokenizer), "id2label": dict(enumerate(labels))}
    model = kind.from_config(ARCHITECTURES[architecture](**config))
    return randomised(model), tokenizer


def randomised(model, part=""):
    """Give fixed random values to the matrices whose names hold `part`. Return the model, in eval mode."""
    rng = np.random.default_rng(0)
    for name, weight in sorted(model.named_parameters()):
        if weight.ndim > 1 and part in name:
            weight.data = torch.tensor(rng.normal(0, 0.3, weight.shape), dtype=torch.float32)
    return model.eval()


def saved(folder, *parts):
    """Save each part, such as a model and its tokenizer, into the folder, and return the folder."""
    for part in parts:
        part.save_pretrained(folder)
    return folder


def plain_logits(model, tokenizer, texts, max_length=256):
    """Return the logits, shaped (rows, outputs), of rows that are each a (text, text_pair).

    Each row goes through the stock model alone, so that no padding or packing can affect it.
    """
    logits = []
    for row in texts:
        inputs = tokenizer(*row, truncation=True, max_length=max_length, return_tensors="pt")
        with torch.no_grad():
            logits.append(model(**inputs).logits)
    return np.vstack(logits)
