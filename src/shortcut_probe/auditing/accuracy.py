from shortcut_probe.auditing.policy.doubts import doubt_about_labels as doubt_about_labels  # FORWARD
from shortcut_probe.auditing.policy.doubts import has_swapped_labels as has_swapped_labels  # FORWARD
