"""Hidden states and predictions: extracting them and storing them."""
