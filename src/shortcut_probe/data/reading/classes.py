from shortcut_probe.data.reading.label_cells import AMBIGUOUS_VALUES as DOUBTFUL  # noqa: F401  # FORWARD
from shortcut_probe.data.reading.label_cells import NO_LABEL_VALUES as NO_LABEL  # noqa: F401  # FORWARD
from shortcut_probe.data.reading.label_cells import class_names  # noqa: F401  # FORWARD
from shortcut_probe.data.reading.label_cells import no_label_keys as markers_of  # noqa: F401  # FORWARD
