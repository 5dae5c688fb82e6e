"""The readers of each way to store a table. `reading.tables` chooses among them."""
