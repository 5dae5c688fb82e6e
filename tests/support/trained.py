"""Tiny models of the made-up reviews, trained as a user would: with plain transformers."""

import numpy as np
import polars as pl
import torch
import transformers as tf
from support.reviews import reviews
from tokenizers import Tokenizer, models, pre_tokenizers, processors

LABELS = ["neg", "pos"]
EXTRA = "sent by my old pager zebra"


def save_base(folder, architecture="bert"):
    words = sorted({*" ".join([*reviews(300, 0)["text"], EXTRA]).split()})
    symbols = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", *words, *(w.upper() for w in words if w.isalpha())]
    core = Tokenizer(models.WordLevel({symbol: n for n, symbol in enumerate(symbols)}, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    torch.manual_seed(0)
    size = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = tf.AutoConfig.for_model(architecture, vocab_size=len(symbols), pad_token_id=1, **size)
    tf.AutoModel.from_config(config).save_pretrained(folder)
    tf.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]", unk_token="[UNK]").save_pretrained(
        folder
    )
    return folder


def train(base, rows, folder, epochs=3, outputs=2):
    """With a column `also`, the first output learns that and the second the label."""
    torch.manual_seed(0)
    names = dict(enumerate(LABELS[-outputs:]))
    model = tf.AutoModelForSequenceClassification.from_pretrained(base, id2label=names).train()
    tokenizer, optimizer = tf.AutoTokenizer.from_pretrained(base), torch.optim.AdamW(model.parameters(), 3e-3)
    for batch in [*rows.iter_slices(32)] * epochs:
        logits = model(**tokenizer(batch["text"].to_list(), padding=True, return_tensors="pt")).logits
        if outputs == 2 and "also" not in batch:
            logits = logits.diff()
        targets = batch.select(pl.col("^also$"), pl.col("label") == "pos").to_numpy()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, torch.tensor(targets).float()).backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@torch.no_grad()
def answers(folder, texts):
    """The oracle: the checkpoint as anyone would open it."""
    inputs = tf.AutoTokenizer.from_pretrained(folder)(
        list(texts), padding=True, truncation=True, return_tensors="pt"
    )
    logits = tf.AutoModelForSequenceClassification.from_pretrained(folder)(**inputs).logits
    return np.array(LABELS)[logits.argmax(1) if logits.shape[1] > 1 else (logits[:, 0] > 0).long()]


def worst_group(folder, rows, edit):
    forms = rows, rows.with_columns(text=pl.Series([*map(edit, rows["text"])]))
    hits = [
        form.select("label", hit=answers(folder, form["text"]) == form["label"].to_numpy()) for form in forms
    ]
    return 100 * min(form.group_by("label").mean()["hit"].min() for form in hits)
