"""`modelload run`: the time until every rank has a model's weights, by each of the ways in which real loaders read."""
