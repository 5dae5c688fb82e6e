"""The parts that every report shares: result objects, HTML templates, tables, CSV files and figures."""
