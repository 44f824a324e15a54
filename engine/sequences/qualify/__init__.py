"""`qualify`: from an unknown mount to its figures, its limit and a verdict on its requirements, within a budget."""
