"""What is computed from stored states, with no model: a rule for each such stage of the registry."""

from shortcut_probe.pipeline.registry import PROBE_STAGES as _PROBE_STAGES


for _stage in _PROBE_STAGES:

    rule:
        name:
            _stage
        input:
            **_study.inputs.of_probe(_stage),
        output:
            _study.outputs(_stage),
        log:
            _study.log(_stage),
        params:
            **_study.params(_stage),
        resources:
            **_study.submissions.resources(_stage),
        group:
            _study.submissions.group(_stage)
        conda:
            _study.environment
        shell:
            _study.run_job
