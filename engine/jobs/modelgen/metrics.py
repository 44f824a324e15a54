"""A model's generation has the figures of a dataset's."""

from feedbench.engine.jobs.datagen.metrics import DatagenMetrics

METRICS = DatagenMetrics
