"""What a repair's folder holds."""

MODEL, TRAIN, SCORED, REPORT, RESULT = "model", "train.csv", "scored.parquet", "repair.html", "repair.json"
AUDIT_BEFORE, AUDIT_AFTER = "audit-before", "audit-after"
NAMES = (MODEL, TRAIN, SCORED, AUDIT_BEFORE, AUDIT_AFTER, REPORT, RESULT)
