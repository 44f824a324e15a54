"""Several runs from one command, and the detached process that starts them in turn."""
