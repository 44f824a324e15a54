"""`qualify`: from an unknown mount to its peak rate, its accelerator counts and its limit, within a budget."""
