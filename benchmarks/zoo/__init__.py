"""Small models whose shortcuts are known. docs/detection.md has the method."""
