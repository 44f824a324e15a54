"""The length of a second, as the limits on waiting count it. Tests shorten it, so that they need not sit those out."""

import os

SECOND = float(os.environ.get("FEEDBENCH_TIME_SCALE", 1))
# The time between two samples of a run.
TICK_S = SECOND
