"""What a user can ask for. Each option is declared once, for flags, plan files, the planner and Python."""
