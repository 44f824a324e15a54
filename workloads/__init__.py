"""What is run: models, rules, dataset layout and file formats."""
