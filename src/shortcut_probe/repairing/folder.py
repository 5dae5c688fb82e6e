"""The names of the files and folders that a repair writes."""

MODEL = "model"  # a repaired transformers model
PIPELINE = "model.joblib"  # a repaired scikit-learn model
TRAIN = "train.csv"  # training rows in which the cues no longer predict the label
WEIGHTED = "weighted.csv"  # each training row once, with a group and a weight
SCORED = "scored.parquet"  # every test text, with each model's answer
AUDIT_BEFORE = "audit-before"
AUDIT_AFTER = "audit-after"
REPORT = "repair.html"
RESULT = "repair.json"
TO_LABEL = "conflicts_to_label.csv"  # texts from production that the user is asked to label

# None of these may be an input of the same repair. TO_LABEL may, since it comes back once it is filled in.
NO_INPUTS = (MODEL, PIPELINE, TRAIN, WEIGHTED, SCORED, AUDIT_BEFORE, AUDIT_AFTER, REPORT, RESULT)
NAMES = (TO_LABEL, *NO_INPUTS)
