from shortcut_probe.pipeline.stages.extract import Extraction as Extraction  # FORWARD
from shortcut_probe.pipeline.stages.extract import Inference as Inference  # FORWARD
