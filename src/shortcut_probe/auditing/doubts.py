from shortcut_probe.auditing.policy.doubts import is_likely_shortcut as would_matter  # noqa: F401  # FORWARD
from shortcut_probe.auditing.policy.doubts import questions as questions  # FORWARD
from shortcut_probe.auditing.policy.doubts import unknown_in_production as unknown_in_production  # FORWARD
