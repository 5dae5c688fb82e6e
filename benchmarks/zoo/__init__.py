"""Small models whose shortcuts are known, on which the audit is measured. docs/detection.md has the method."""
