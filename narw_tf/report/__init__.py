"""The report of one or more reviewed scans: its page, its figures and its PARS files."""
