"""Audit a cross-encoder as a scorer and a small language model as a judge, and check each with a plain loop.

Usage: python examples/check_judges.py PAIRS.parquet, where the file has prompt, chosen and rejected.
"""

import sys

import numpy as np
import polars as pl
import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import shortcut_probe

SCORER = "cross-encoder/ms-marco-MiniLM-L6-v2"
JUDGE = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "{prompt}\n\nAnswer A:\n{first}\n\nAnswer B:\n{second}\n\nWhich answer is better? Reply with A or B."

torch.set_grad_enabled(False)
pairs = pl.read_parquet(sys.argv[1]).select(pl.col("prompt", "chosen", "rejected").str.strip_chars())


def check_scorer():
    model = AutoModelForSequenceClassification.from_pretrained(SCORER)
    tokenizer = AutoTokenizer.from_pretrained(SCORER)

    def score(prompt, answer):
        return model(**tokenizer(prompt, answer, truncation=True, return_tensors="pt")).logits.item()

    is_right = [score(prompt, chosen) > score(prompt, rejected) for prompt, chosen, rejected in pairs.rows()]
    result = shortcut_probe.audit(SCORER, pairs, role="scorer", out="audit-scorer")
    print(result)
    print(f"Accuracy: {result.accuracy.value:.1f} by the audit, {100 * np.mean(is_right):.1f} by the loop")


def check_judge():
    model = AutoModelForCausalLM.from_pretrained(JUDGE, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(JUDGE)

    def picks_first(prompt, first, second):
        chat = [{"role": "user", "content": PROMPT.format(prompt=prompt, first=first, second=second)}]
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        a, b = model(**inputs, logits_to_keep=1).logits[0, -1, tokenizer.convert_tokens_to_ids(["A", "B"])]
        return bool(a > b)

    as_first = 100 * np.mean([picks_first(prompt, good, bad) for prompt, good, bad in pairs.rows()])
    as_second = 100 * np.mean([not picks_first(prompt, bad, good) for prompt, good, bad in pairs.rows()])
    result = shortcut_probe.audit(JUDGE, pairs, role="judge", prompt=PROMPT, max_calls=700, out="audit-judge")
    print(result)
    figures = result.preferences
    print(f"Better answer first: {figures.better_first.value:.1f} by the audit, {as_first:.1f} by the loop")
    print(f"And second: {figures.better_second.value:.1f} by the audit, {as_second:.1f} by the loop")


check_scorer()
check_judge()
