"""The kinds of work that feedbench runs itself, one folder each."""
