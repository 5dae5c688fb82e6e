"""A small Table 1 as a careful researcher would script it, with transformers and scikit-learn alone.

`python plain_table1.py CONFIG OUTPUT` runs in one process, and imports nothing of this project. It trains
with `Trainer` in its fastest mode, which groups rows by length, and it reads states in batches of similar
length. The JSON file CONFIG names the model, the recipe and a Parquet file of ready-made rows for each cue.
The table is written to the JSON file OUTPUT.
"""

import json
import math
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

METHODS = ("baseline", "cdre", "jtt")
VIEWS = ("aligned", "clean", "conflicting")
DESIGNS = ("crossed", "applied")
INFERENCE_BATCH = 32
PERMUTATIONS = 20


class Study:
    """The runs of one cue. `rows` has every set of rows, named by its column `set`."""

    def __init__(self, config: dict[str, Any], rows: pl.DataFrame) -> None:
        self.config = config
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(config["model"], padding_side="right")
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        tokens = self.tokenizer(rows["text"].to_list(), truncation=True, max_length=128)["input_ids"]
        self.rows = rows.with_columns(input_ids=pl.Series(tokens))
        self.untuned = self.snapshot(self.new_model())  # all three methods start from it

    def new_model(self) -> Any:
        transformers.set_seed(self.config["seed"])
        return transformers.AutoModelForSequenceClassification.from_pretrained(
            self.config["model"], num_labels=2, pad_token_id=self.tokenizer.pad_token_id, dtype=torch.float32
        )

    @torch.no_grad()
    def infer(self, model: Any, name: str, with_states: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return which rows of a set the model gets right, and their mean states [rows, layers, features]."""
        rows = self.rows.filter(set=name)
        order = rows["input_ids"].list.len().arg_sort().to_numpy()
        answers = []
        states = []
        was_training = model.training
        model.eval()
        with torch.autocast(model.device.type, torch.bfloat16, enabled=self.config["bf16"]):
            for numbers in np.split(order, range(INFERENCE_BATCH, len(order), INFERENCE_BATCH)):
                ids = rows["input_ids"][numbers].to_list()
                batch = self.tokenizer.pad({"input_ids": ids}, return_tensors="pt").to(model.device)
                output = model(**batch, output_hidden_states=with_states)
                answers.append(output.logits.argmax(1))
                if with_states:
                    layers = [mean_state(layer, batch["attention_mask"]) for layer in output.hidden_states]
                    states.append(torch.stack(layers, dim=1))
        model.train(was_training)
        first_order = np.argsort(order)
        is_right = torch.cat(answers).cpu().numpy()[first_order] == rows["label"].to_numpy()
        return is_right, torch.cat(states).cpu().numpy()[first_order] if states else np.empty(0)

    def accuracies(self, model: Any, prefix: str = "") -> dict[str, float]:
        return {view: 100 * float(self.infer(model, prefix + view)[0].mean()) for view in VIEWS}

    def snapshot(self, model: Any) -> dict[str, Any]:
        """Return the accuracy on the tracked rows, every layer's CDRE, and the deep layers' mean and null."""
        measures: dict[str, Any] = self.accuracies(model, "tracked_")
        for design in DESIGNS:
            _, states = self.infer(model, f"probe_{design}", with_states=True)
            rows = self.rows.filter(set=f"probe_{design}")
            concept = rows["concept"].to_numpy()
            shortcut = rows["attribute"].to_numpy()
            groups = 2 * concept + shortcut
            fitted, _ = train_test_split(np.arange(len(rows)), test_size=0.2, stratify=groups, random_state=0)
            targets = [concept[fitted], shortcut[fitted]]
            shuffles = shuffled_within(concept[fitted], shortcut[fitted])
            first_deep = states.shape[1] - math.ceil((states.shape[1] - 1) / 3)
            cosines = []
            for layer in range(states.shape[1]):
                nulls = shuffles if layer >= first_deep else []
                weights, _ = fit_probes(states[fitted, layer], targets + nulls)
                weights /= np.linalg.norm(weights, axis=1, keepdims=True) + 1e-12
                cosines.append(np.abs(weights[1:] @ weights[0]))
            deep = np.mean(cosines[first_deep:], axis=0)
            measures[f"layers_{design}"] = [float(values[0]) for values in cosines]
            measures[f"cdre_{design}"] = float(deep[0])
            measures[f"null_p95_{design}"] = float(deep[1:].max())
        return measures

    def train(self, epochs: int, row_weights: np.ndarray, callback: "Watcher | None" = None) -> Any:
        """Fine-tune a new model, and return it."""
        recipe = self.config["training"]
        rows = self.rows.filter(set="train").select(
            "input_ids", labels="label", weight=pl.Series(row_weights)
        )
        with tempfile.TemporaryDirectory() as folder:
            arguments = transformers.TrainingArguments(
                folder,
                per_device_train_batch_size=recipe["batch_size"],
                gradient_accumulation_steps=recipe["accumulation"],
                num_train_epochs=epochs,
                learning_rate=recipe["learning_rate"],
                optim="adamw_torch_fused",
                bf16=self.config["bf16"],
                use_cpu=not torch.cuda.is_available(),
                train_sampling_strategy="group_by_length",
                remove_unused_columns=False,
                save_strategy="no",
                disable_tqdm=True,
                seed=self.config["seed"],
            )
            trainer = WeightedTrainer(
                self.new_model(), arguments, train_dataset=rows.to_dicts(), processing_class=self.tokenizer
            )
            trainer.model_accepts_loss_kwargs = False  # so that it averages the batches of a step
            if callback:
                trainer.add_callback(callback)
                trainer.watcher = callback
            trainer.train()
        return trainer.model

    def run(self, method: str) -> dict[str, Any]:
        """Train one method, and return its row of the table with its snapshots."""
        row_weights = np.ones(len(self.rows.filter(set="train")))
        if method == "jtt":
            first_model = self.train(self.config["jtt"]["first_epochs"], row_weights)
            row_weights = np.where(self.infer(first_model, "train")[0], 1.0, self.config["jtt"]["upweight"])
        watcher = Watcher(self, regularises=method == "cdre")
        model = self.train(self.config["training"]["epochs"], row_weights, watcher)
        final = self.accuracies(model)
        final["gap"] = final["aligned"] - final["clean"]
        return watcher.snapshots[-1] | final | {"method": method, "snapshots": watcher.snapshots}


class Watcher(transformers.TrainerCallback):
    """Takes a run's snapshots and, for the regulariser, refits the two probes that it needs."""

    def __init__(self, study: Study, regularises: bool) -> None:
        self.study = study
        self.regularises = regularises
        self.snapshots = [study.untuned]
        self.directions: torch.Tensor | None = None

    def on_step_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        settings = self.study.config["cdre"]
        steps_since_warm_up = state.global_step - settings["warmup_steps"]
        if (
            self.regularises
            and steps_since_warm_up >= 0
            and steps_since_warm_up % settings["refit_every"] == 0
        ):
            _, states = self.study.infer(parts["model"], "pool_crossed", with_states=True)
            pool = self.study.rows.filter(set="pool_crossed")
            weights, scale = fit_probes(
                states[:, -1], [pool["concept"].to_numpy(), pool["attribute"].to_numpy()]
            )
            self.directions = torch.tensor(weights / scale, dtype=torch.float32, device=args.device)

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        count = self.study.config["snapshots"]["count"]
        if state.global_step >= math.ceil(state.max_steps * len(self.snapshots) / count):
            self.snapshots.append(self.study.snapshot(parts["model"]))


class WeightedTrainer(transformers.Trainer):
    """Weights each row's loss, and adds the regulariser's penalty once its watcher has directions."""

    watcher: Watcher | None = None

    def compute_loss(self, model: Any, inputs: Any, *_: Any, **__: Any) -> torch.Tensor:
        labels = inputs.pop("labels")
        row_weights = inputs.pop("weight")
        directions = self.watcher.directions if self.watcher else None
        output = model(**inputs, output_hidden_states=directions is not None)
        losses = torch.nn.functional.cross_entropy(output.logits.float(), labels, reduction="none")
        loss = (row_weights * losses).mean()
        if self.watcher and directions is not None:
            states = mean_state(output.hidden_states[-1], inputs["attention_mask"])
            correlation = torch.corrcoef(directions @ states.T)[0, 1]
            loss = loss + self.watcher.study.config["cdre"]["weight"] * correlation**2
        return loss


def mean_state(layer: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Return each row's mean over its real tokens."""
    return (layer.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def fit_probes(states: np.ndarray, targets: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights of a probe for each target on the standardised states, and the features' scale."""
    scaler = StandardScaler()
    scaled = scaler.fit_transform(states)
    weights = [LogisticRegression(max_iter=1000).fit(scaled, target).coef_[0] for target in targets]
    return np.array(weights), scaler.scale_


def shuffled_within(classes: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
    """Return copies of the values, each shuffled within each of two classes."""
    rng = np.random.default_rng(0)
    copies = np.tile(values, (PERMUTATIONS, 1))
    for label in (0, 1):
        copies[:, classes == label] = rng.permuted(copies[:, classes == label], axis=1)
    return list(copies)


def main(config_file: str, output_file: str) -> None:
    config = json.loads(Path(config_file).read_text())
    table = []
    # Small fits are slower on several threads.
    with threadpool_limits(1, user_api="blas"):
        for cue, file in config["rows"].items():
            study = Study(config, pl.read_parquet(file))
            table += [{"shortcut": cue} | study.run(method) for method in METHODS]
    Path(output_file).write_text(json.dumps(table))


if __name__ == "__main__":
    main(*sys.argv[1:])
