"""What an audit's folder holds."""

REPAIRED, RETRAIN, RESULT, REPORT = "repaired", "retrain.yaml", "audit.json", "report.html"
RULINGS, SUMMARY, TO_LABEL = "rulings.txt", "summary.md", "to_label.csv"
BASELINE = "baseline.json"
# The user's own version of one of these stays, and does not stop an audit.
EDITABLE = (RETRAIN, RULINGS, SUMMARY, TO_LABEL, BASELINE)
NAMES = (REPAIRED, *EDITABLE, REPORT, RESULT)
NO_INPUTS = tuple(name for name in NAMES if name != TO_LABEL)  # that one comes back, once it is filled in
