"""What might a model depend on? Each finder proposes candidates, and the rows give evidence on them."""
