"""Other people's jobs: their process tree, their output, and `feedbench.track`."""
