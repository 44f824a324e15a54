"""Real storage on one machine. Each bed has a folder, a way to run a user's command on it, and its own byte count."""
