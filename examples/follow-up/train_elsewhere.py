"""Fine-tune a model on train.csv with plain transformers, for checkpoints.yaml to measure.

It leaves trainer-output/checkpoint-*. The optional argument names another model to start from.
"""

import sys

import polars as pl
import transformers

base = sys.argv[1] if len(sys.argv) > 1 else "sentence-transformers/all-MiniLM-L6-v2"
rows = pl.read_csv("train.csv")
label_ids = {"negative": 0, "positive": 1}
transformers.set_seed(0)
tokenizer = transformers.AutoTokenizer.from_pretrained(base)
model = transformers.AutoModelForSequenceClassification.from_pretrained(
    base, id2label=dict(enumerate(label_ids))
)
examples = [{**tokenizer(text), "label": label_ids[label]} for text, label in rows.rows()]
arguments = transformers.TrainingArguments(
    "trainer-output", num_train_epochs=1, per_device_train_batch_size=32, learning_rate=1e-4, save_steps=10
)
transformers.Trainer(model, arguments, train_dataset=examples, processing_class=tokenizer).train()
