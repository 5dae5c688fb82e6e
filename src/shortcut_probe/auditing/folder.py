"""What an audit's folder holds."""

REPAIRED, RETRAIN, RESULT, REPORT = "repaired", "retrain.yaml", "audit.json", "report.html"
NAMES = (REPAIRED, RETRAIN, REPORT, RESULT)
