"""The names of the files in an audit's folder."""

RESULT = "audit.json"
REPORT = "report.html"
SUMMARY = "summary.md"
BASELINE = "baseline.json"  # audit.json without the user's rows
RULINGS = "rulings.txt"
TO_LABEL = "to_label.csv"  # a sample of production's text
RETRAIN = "retrain.yaml"  # a study that compares ways of retraining
REPAIRED = "repaired"  # a folder: the model with a new head

# If the user has their own version of one of these, it stays, and it does not stop an audit.
EDITABLE = (RETRAIN, RULINGS, SUMMARY, TO_LABEL, BASELINE)
ALL_FILES = (REPAIRED, *EDITABLE, REPORT, RESULT)
# An audit must not read what it would overwrite. But to_label.csv is meant to come back with its labels.
NEVER_INPUTS = tuple(name for name in ALL_FILES if name != TO_LABEL)
