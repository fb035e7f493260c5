"""Charts and reports, made from the record alone. Never imports torch."""
