"""Tiny models of the made-up reviews, trained as a user would: with plain transformers."""

import numpy as np
import polars as pl
import torch
import transformers as tf
from support.reviews import reviews
from tokenizers import Tokenizer, models, pre_tokenizers, processors

LABELS = ["neg", "pos"]
# Words that tests plant in the reviews, which the vocabulary must therefore hold.
EXTRA = "sent by my old pager zebra"


def save_base(folder, architecture="bert"):
    """Save an untrained model of one layer, whose tokens are the reviews' words, and return the folder."""
    corpus = " ".join([*reviews(300, 0)["text"], EXTRA])
    words = sorted(set(corpus.split()))
    upper_case_words = [word.upper() for word in words if word.isalpha()]
    symbols = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", *words, *upper_case_words]
    core = Tokenizer(models.WordLevel({symbol: n for n, symbol in enumerate(symbols)}, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    torch.manual_seed(0)
    size = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = tf.AutoConfig.for_model(architecture, vocab_size=len(symbols), pad_token_id=1, **size)
    tf.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer = tf.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]", unk_token="[UNK]")
    tokenizer.save_pretrained(folder)
    return folder


def train(base, rows, folder, epochs=3, outputs=2):
    """Fine-tune the checkpoint `base` on the rows, save it, and return the folder.

    With one output, that output is the logit of "pos". If the rows have a column `also`, the model is
    multi-label: its first output learns that column, and its second the label.
    """
    torch.manual_seed(0)
    names = dict(enumerate(LABELS[-outputs:]))
    model = tf.AutoModelForSequenceClassification.from_pretrained(base, id2label=names).train()
    tokenizer = tf.AutoTokenizer.from_pretrained(base)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for batch in list(rows.iter_slices(32)) * epochs:
        inputs = tokenizer(batch["text"].to_list(), padding=True, return_tensors="pt")
        logits = model(**inputs).logits
        if outputs == 2 and "also" not in batch:
            logits = logits.diff()  # the log odds of "pos" under a softmax
        targets = batch.select(pl.col("^also$"), pl.col("label") == "pos").to_numpy()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, torch.tensor(targets).float())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@torch.no_grad()
def answers(folder, texts):
    """Return the labels that a checkpoint predicts when plain transformers opens it. This is the oracle."""
    tokenizer = tf.AutoTokenizer.from_pretrained(folder)
    model = tf.AutoModelForSequenceClassification.from_pretrained(folder)
    inputs = tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt")
    logits = model(**inputs).logits
    classes = logits.argmax(1) if logits.shape[1] > 1 else (logits[:, 0] > 0).long()
    return np.array(LABELS)[classes]


def worst_group(folder, rows, edit):
    """Return the checkpoint's lowest accuracy, in percent, over each label with and without the edit."""
    labels = rows["label"].to_numpy()
    edited_texts = [edit(text) for text in rows["text"]]
    accuracies = []
    for texts in (rows["text"], edited_texts):
        is_correct = answers(folder, texts) == labels
        accuracies += [is_correct[labels == label].mean() for label in set(labels)]
    return 100 * float(min(accuracies))
