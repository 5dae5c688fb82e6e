"""Tiny random-weight checkpoints of real architectures, the same on every machine."""

import string

import numpy as np
import torch
import transformers as tf
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

SIZE = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
GROUPED = {"num_key_value_heads": 1, "head_dim": 8}
# For each architecture, a function that makes its config from the vocabulary's size and further settings.
# Gemma's window is shorter than the tests' texts, on purpose.
CONFIGS = {
    "gpt2": lambda **extra: tf.GPT2Config(
        n_embd=16, n_layer=3, n_head=2, attn_pdrop=0.0, embd_pdrop=0.0, **{"resid_pdrop": 0.0} | extra
    ),
    "llama": lambda **extra: tf.LlamaConfig(**SIZE, **GROUPED, **extra),
    "gemma3": lambda **extra: tf.Gemma3TextConfig(
        **SIZE,
        **GROUPED,
        sliding_window=6,
        layer_types=["sliding_attention", "full_attention", "sliding_attention"],
        **extra,
    ),
    "bert": lambda **extra: tf.BertConfig(**SIZE, **NO_DROPOUT, **extra),
    "distilbert": lambda **extra: tf.DistilBertConfig(
        dim=16, n_layers=3, n_heads=2, hidden_dim=32, dropout=0.0, attention_dropout=0.0,
        seq_classif_dropout=0.0, **extra,
    ),
    "roberta": lambda **extra: tf.RobertaConfig(**SIZE, **NO_DROPOUT, max_position_embeddings=130, **extra),
    # Its convolutions run across a whole row, so packed examples would leak into each other.
    "convbert": lambda **extra: tf.ConvBertConfig(**SIZE, **NO_DROPOUT, embedding_size=16, **extra),
}  # fmt: skip
DECODERS = ("gpt2", "llama", "gemma3")
# The architectures in which several examples can share one row of a batch.
PACKABLE = (*DECODERS, "bert", "distilbert", "roberta")


def decoder_tokenizer(with_start):
    """Return a tokenizer with one token a byte and no pad token. `with_start` has it add a start token."""
    symbols = ["<end>", "<start>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    if with_start:
        core.post_processor = processors.TemplateProcessing("<start> $A", special_tokens=[("<start>", 1)])
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<end>", bos_token="<start>", padding_side="left"
    )


def encoder_tokenizer(lowercase, with_types):
    """Return a tokenizer like BERT's, with one token a character. `with_types` adds `token_type_ids`."""
    characters = string.ascii_letters + string.digits + string.punctuation
    symbols = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", *characters, *(f"##{c}" for c in characters)]
    core = Tokenizer(models.WordPiece({symbol: index for index, symbol in enumerate(symbols)}))
    core.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    core.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    core.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    inputs = ["input_ids", "attention_mask"]
    if with_types:
        inputs.append("token_type_ids")
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="[PAD]", unk_token="[UNK]", model_input_names=inputs
    )


def save_tiny_model(folder, architecture, *, lowercase=False, dtype=torch.float32, seed=0, **config):
    """Save a language model without a classification head, and its tokenizer, and return the folder.

    Further keywords go into the model's config.
    """
    if architecture in DECODERS:
        tokenizer = decoder_tokenizer(with_start=architecture != "gpt2")
        config |= {"bos_token_id": 1, "eos_token_id": 0, "pad_token_id": None}
    else:
        tokenizer = encoder_tokenizer(lowercase, with_types=architecture == "bert")
        config |= {"pad_token_id": 1}
    kind = tf.AutoModelForCausalLM if architecture in DECODERS else tf.AutoModelForMaskedLM
    model = kind.from_config(CONFIGS[architecture](vocab_size=len(tokenizer), **config))
    rng = np.random.default_rng(seed)
    for _, weight in sorted(model.named_parameters()):
        if weight.ndim > 1:  # large enough that attention is far from uniform, so a wrong mask shows
            weight.data = torch.tensor(rng.normal(0, 0.3, weight.shape), dtype=torch.float32)
    model.to(dtype).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
