"""A verification needs only what every reader of a dataset does."""

from feedbench.engine.jobs.dataset.preflight import DatasetPreflight

PREFLIGHT = DatasetPreflight
