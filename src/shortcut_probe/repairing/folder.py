"""What a repair's folder holds."""

MODEL, PIPELINE, TRAIN, WEIGHTED, SCORED = (
    "model",
    "model.joblib",
    "train.csv",
    "weighted.csv",
    "scored.parquet",
)
REPORT, RESULT, TO_LABEL = "repair.html", "repair.json", "conflicts_to_label.csv"
AUDIT_BEFORE, AUDIT_AFTER = "audit-before", "audit-after"
NO_INPUTS = (MODEL, PIPELINE, TRAIN, WEIGHTED, SCORED, AUDIT_BEFORE, AUDIT_AFTER, REPORT, RESULT)
NAMES = (TO_LABEL, *NO_INPUTS)  # that one comes back, once it is filled in
