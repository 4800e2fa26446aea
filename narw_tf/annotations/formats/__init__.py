"""One module per format. Each has `fits(table)` and `read(table, zone)`, which gives its times."""
