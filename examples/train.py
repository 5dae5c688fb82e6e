"""Fine-tune MiniLM on train.csv with plain transformers, and save it as my-model, for docs/tutorial.md."""

import polars as pl
import transformers

BASE = "sentence-transformers/all-MiniLM-L6-v2"

rows = pl.read_csv("train.csv")
labels = sorted(set(rows["label"]))
label_ids = {label: number for number, label in enumerate(labels)}
transformers.set_seed(0)
tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
model = transformers.AutoModelForSequenceClassification.from_pretrained(
    BASE, id2label=dict(enumerate(labels)), label2id=label_ids
)
examples = [
    {**tokenizer(text, truncation=True), "label": label_ids[label]}
    for text, label in rows["text", "label"].rows()
]
arguments = transformers.TrainingArguments(
    "my-model", num_train_epochs=1, per_device_train_batch_size=32, learning_rate=1e-4, save_strategy="no"
)
trainer = transformers.Trainer(model, arguments, train_dataset=examples, processing_class=tokenizer)
trainer.train()
trainer.save_model()
