"""The jobs that measure a run with a cue: accuracy, CDRE, LS where the cue conflicts, and an intervention.

A *view* is a version of the evaluation rows, in which the cue points at the label, is no help, or conflicts
with it. CDRE is measured on the *probe rows*, at each snapshot. LS is linear separability. A *refit* is a
method that gives the baseline's model a new last layer. An *intervention* erases the cue's direction from one
layer at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shortcut_probe.pipeline.config.sections import CDRE_KEYS, LS_KEYS
from shortcut_probe.pipeline.early_snapshots import snapshot_settings
from shortcut_probe.pipeline.graph import reading_settings
from shortcut_probe.pipeline.job import Job, JobSize, make_key, readable_part
from shortcut_probe.pipeline.own_parts import metric_hashes
from shortcut_probe.pipeline.registry import ERASED, PROBE_STAGES, RANDOM_SETS, VIEWS
from shortcut_probe.pipeline.runs.cue_rows import CueRows
from shortcut_probe.pipeline.runs.training import MAX_FORMS
from shortcut_probe.pipeline.runs.weights import FetchedModel, UntrainedModel
from shortcut_probe.pipeline.settings import ConflictSettings, MetricSettings, ModelSettings, Settings
from shortcut_probe.pipeline.store.handover import can_extract

TYPICAL_LAYERS = 24  # for the cost of intervening on every layer, before the model has been fetched


@dataclass(frozen=True)
class CueScores:
    """Adds to the study's graph the jobs that run a model on one cue's rows, and measure what they store."""

    rows: CueRows

    def add_for_trained(
        self, run: Job, model: FetchedModel, has_snapshots: bool, keeps_head_inputs: bool
    ) -> dict[str, Job]:
        """Add a trained model's accuracy and CDRE, from step 0 on. Return the jobs by role.

        `keeps_head_inputs` also stores what a refit needs to answer the views.
        """
        rows = self.rows
        size = rows.task.experiment.sizes.eval
        final = self._add_scoring(run, VIEWS, {"eval": size}, rows.rows_in_views(size), keeps_head_inputs)
        # The probe rows and tracked rows are the same for every ratio and method, and so is this job's key.
        untuned = self._add_untuned(model, rows.tracking_settings, rows.tracking_load(1))
        stage = "extract_snapshots" if has_snapshots else "extract_final"
        settings = self._trained_settings(run, rows.tracking_settings | snapshot_settings(run))
        snapshots = self._add_trained(
            run, stage, settings, rows.tracking_load(run.context.load.snapshots + 1)
        )

        tracked = {"untuned": untuned, "snapshots": snapshots}
        return tracked | {"final": final} | self._add_measures(tracked)

    def add_for_untrained(self, model: UntrainedModel) -> dict[str, Job]:
        """Add the same for a model that the study does not train. Its checkpoints stand for snapshots."""
        rows = self.rows
        models = {"untuned": model.base} if model.base else {}
        models |= {f"snapshots@{step}": checkpoint for step, checkpoint in model.checkpoints.items()}
        tracked = {
            role: self._add_untrained(fetched, rows.tracking_settings, rows.tracking_load(1))
            for role, fetched in models.items()
        }
        size = rows.task.experiment.sizes.eval
        scoring = {"eval": size, "readings": [reading_settings(VIEWS)]}
        final = self._add_untrained(model.final, scoring, rows.task.load(rows.rows_in_views(size), {}))
        jobs = tracked | {f"final@{model.last_step}": final} | self._add_measures(tracked)

        views = self._add_untrained(model.final, *self._reading_of_views())
        jobs[f"views@{model.last_step}"] = views
        jobs["conflict"] = self._add_conflict(views, has_head=model.final.head is not None)
        if model.base and rows.task.experiment.probe.controls:
            untuned_views = self._add_untrained(model.base, *self._reading_of_views())
            jobs["untuned_conflict"] = self._add_conflict(untuned_views, has_head=False)

        random_labels = self._add_untrained(model.final, *self._reading_of_random_labels())
        jobs["probe:random"] = self._add_random_probe(random_labels)
        is_classifier = model.final.head is not None and model.final.prompt is None
        if is_classifier and rows.task.experiment.intervention.layers:
            jobs["intervention"] = self._add_untrained(model.final, *self._intervention(), "intervene")
        return jobs

    def add_held_out(self, run: Job, for_refit: bool) -> Job:
        """Add the job that scores a run on the validation rows, and for a refit on the pool too."""
        task = self.rows.task
        sizes = task.experiment.sizes
        # Drawn validation rows follow the probe rows, so they depend on both sizes.
        deciding = (
            task.set_aside if self.rows.is_natural else sizes.model_dump(include={"probe", "validation"})
        )
        if not for_refit:
            return self._add_scoring(run, ["validation"], deciding, MAX_FORMS * sizes.validation, False)
        rows = MAX_FORMS * (sizes.pool + sizes.validation)
        return self._add_scoring(run, ["repair", "validation"], deciding | {"pool": sizes.pool}, rows, True)

    def add_if_possible(self, run: Job, model: FetchedModel, refit: Job | None) -> dict[str, Job]:
        """Add LS, CDRE for random labels and the intervention, unless that would train a finished run again.

        Call this once the study's other jobs are in the graph, since those may train the run again anyway.
        """
        experiment = self.rows.task.experiment
        jobs: dict[str, Job] = {}
        if views := self._add_unless_weights_are_gone(run, "extract_final", *self._reading_of_views()):
            jobs |= {"views": views, "conflict": self._add_conflict(views, has_head=True, refit=refit)}
            if experiment.probe.controls:
                untuned_views = self._add_untuned(model, *self._reading_of_views())
                jobs["untuned_conflict"] = self._add_conflict(untuned_views, has_head=False)

        reading = self._reading_of_random_labels()
        if random_labels := self._add_unless_weights_are_gone(run, "extract_final", *reading):
            jobs["probe:random"] = self._add_random_probe(random_labels)

        # A refit's head is not in the run's weights, so an intervention on those would say nothing of it.
        if experiment.intervention.layers and not refit:
            intervention = self._add_unless_weights_are_gone(run, "intervene", *self._intervention())
            if intervention:
                jobs["intervention"] = intervention
        return jobs

    def _add_unless_weights_are_gone(
        self, run: Job, stage: str, values: dict[str, Any], load: JobSize
    ) -> Job | None:
        """Add a job on a run's final weights. Return None if the run would have to train again for it."""
        settings = self._trained_settings(run, values)
        key = make_key(stage, readable_part(run.key), settings.model_dump())
        # The answer is saved with the config, so that a job on a cluster plans as the login node did.
        identities = self.rows.task.graph.identities
        is_possible = identities.compute_once(f"weights for {key}", lambda: str(can_extract(run, stage, key)))
        return self._add_trained(run, stage, settings, load) if is_possible == "True" else None

    def _reading_of_random_labels(self) -> tuple[dict[str, Any], JobSize]:
        """Return the settings and the load of storing the states of the probe rows with random labels."""
        experiment = self.rows.task.experiment
        reading = reading_settings(list(RANDOM_SETS), "all", experiment.snapshots.pooling)
        texts = MAX_FORMS * experiment.sizes.probe  # however many sets there are
        settings = {"probe": experiment.sizes.probe, "readings": [reading]}
        return settings, self.rows.task.load(texts, {"all": texts})

    def _add_random_probe(self, extraction: Job) -> Job:
        """Add the job that measures CDRE for random labels. A control needs no null of its own."""
        probe = self.rows.task.experiment.probe.model_dump(include=CDRE_KEYS) | {"permutations": 1}
        settings = Settings(states=extraction.key, **probe)
        name = readable_part(extraction.key)
        return self.rows.task.graph.add("probe", name, settings, {"states": extraction})

    def _intervention(self) -> tuple[dict[str, Any], JobSize]:
        """Return the settings and the load of erasing directions, and scoring the views' first rows again."""
        experiment = self.rows.task.experiment
        sizes = [size for size in (experiment.intervention.rows, experiment.sizes.eval) if size]
        scored = min(sizes, default=None)
        layers = None if experiment.intervention.layers == "all" else experiment.intervention.layers
        # On average, half of the model lies above an erased layer, and has to run again.
        passes = 1 + len(ERASED) * (layers or TYPICAL_LAYERS) // 2
        rows = 2 * experiment.sizes.probe + passes * self.rows.rows_in_views(scored)
        settings = {
            "layers": layers,
            "scored": scored,
            "probe": experiment.sizes.probe,
            "direction_seed": self.rows.seed,
        }
        return settings, self.rows.task.load(rows, {})

    def _reading_of_views(self) -> tuple[dict[str, Any], JobSize]:
        """Return the settings and the load of storing the state that a head reads, for each view."""
        experiment = self.rows.task.experiment
        layers = experiment.probe.layers
        rows = self.rows.rows_in_views(experiment.sizes.eval)
        settings = {"eval": experiment.sizes.eval, "readings": [reading_settings(VIEWS, layers, "head")]}
        return settings, self.rows.task.load(rows, {layers: rows})

    def _add_conflict(self, views: Job, has_head: bool, refit: Job | None = None) -> Job:
        """Add the job that probes the states of the views. A refit's answers replace the model's own."""
        probe = self.rows.task.experiment.probe.model_dump(include=LS_KEYS)
        inputs = {"states": views, "dataset": self.rows.dataset}
        if refit:
            inputs["refit"] = refit
            probe["refit"] = refit.key
        settings = ConflictSettings(states=views.key, has_head=has_head, **probe)
        return self.rows.task.graph.add("conflict", readable_part(views.key), settings, inputs)

    def _add_measures(self, extractions: dict[str, Job]) -> dict[str, Job]:
        """Add the jobs that measure CDRE and the user's own metrics on the states of these extractions.

        Both dicts are by role. CDRE of the extraction "snapshots" gets the role "probe:snapshots".
        """
        graph = self.rows.task.graph
        experiment = self.rows.task.experiment
        hashes = metric_hashes(experiment.own_metrics, experiment.sizes.probe, graph.identities)
        probe = experiment.probe.model_dump(include=CDRE_KEYS)
        layer_stages = [stage for stage, entry in PROBE_STAGES.items() if entry.by_layer]
        jobs = {}
        for role, extraction in extractions.items():
            name = readable_part(extraction.key)
            inputs = {"states": extraction}
            for stage in layer_stages:
                jobs[f"{stage}:{role}"] = graph.add(
                    stage, name, Settings(states=extraction.key, **probe), inputs
                )
            for metric, code in experiment.own_metrics.items():
                settings = MetricSettings(
                    states=extraction.key, code=hashes[metric], deep_fraction=experiment.probe.deep_fraction
                )
                jobs[f"{metric}:{role}"] = graph.add("own_metric", name, settings, inputs, code=code)
        return jobs

    def _add_scoring(
        self, run: Job, sets: Sequence[str], sizes: dict[str, Any], rows: int, keeps_head_inputs: bool
    ) -> Job:
        """Add a job that scores a run's final model on these sets, which have about `rows` rows in all.

        `sizes` are those that decide the sets' rows.
        """
        reading = reading_settings(sets, "readout", "head") if keeps_head_inputs else reading_settings(sets)
        load = self.rows.task.load(rows, {"last": 2 * rows} if keeps_head_inputs else {})
        settings = self._trained_settings(run, sizes | {"readings": [reading]})
        return self._add_trained(run, "extract_final", settings, load)

    def _trained_settings(self, run: Job, values: dict[str, Any]) -> ModelSettings:
        """Return the settings of a job that runs the weights that `run` trained, as `values` say."""
        model = self.rows.task.graph.jobs["fetch_model", run.settings["model"]]
        values = self.rows.model_settings(model) | values
        if self.rows.is_natural:  # the run's own key may say nothing of the cue
            values |= self.rows.rows_settings
        return ModelSettings(run=run.key, **values)

    def _add_trained(self, run: Job, stage: str, settings: ModelSettings, load: JobSize) -> Job:
        inputs = {"run": run, "dataset": self.rows.dataset}
        return self.rows.task.graph.add(stage, readable_part(run.key), settings, inputs, load=load)

    def _add_untuned(self, model: FetchedModel, values: dict[str, Any], load: JobSize) -> Job:
        """Add a job that runs the model from which the study's runs start."""
        return self._add_fetched("extract_pretrained", model, self.rows.add_check(model), values, load)

    def _add_untrained(
        self, model: FetchedModel, values: dict[str, Any], load: JobSize, stage: str = "extract_pretrained"
    ) -> Job:
        """Add a job that runs a model which the study does not train."""
        loading = {"tokenizer": None} | model.loading_settings
        check = self.rows.add_check(model, is_like_training=True, **loading)
        # `train=0` says that its rows are drawn with none for training.
        return self._add_fetched(stage, model, check, values | loading | {"train": 0}, load)

    def _add_fetched(
        self, stage: str, model: FetchedModel, check: Job, values: dict[str, Any], load: JobSize
    ) -> Job:
        """Add a job that runs a model with its weights as they were fetched, once it has passed its check."""
        rows = self.rows
        settings = ModelSettings(**rows.rows_settings, **rows.model_settings(model.fetch), **values)
        inputs = model.inputs | {"dataset": rows.dataset, "check": check}
        name = f"{model.name}-{rows.name}-s{rows.seed}"
        return rows.task.graph.add(stage, name, settings, inputs, load=load)
