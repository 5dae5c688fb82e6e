"""What an audit's folder holds."""

REPAIRED, RETRAIN, RESULT, REPORT = "repaired", "retrain.yaml", "audit.json", "report.html"
RULINGS, SUMMARY = "rulings.txt", "summary.md"
EDITABLE = (RETRAIN, RULINGS, SUMMARY)  # the user's own version stays, and does not stop an audit
NAMES = (REPAIRED, *EDITABLE, REPORT, RESULT)
