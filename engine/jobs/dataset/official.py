"""What mlpstorage's commands on a training dataset have in common."""

from feedbench.engine.jobs.benchmark import OfficialWords
from feedbench.engine.jobs.dataset.group import DatasetGroup


def official_words(group: DatasetGroup, verb: str, storage: str, flags: list[str]) -> OfficialWords:
    dataset, old = group.workload.dataset, group.submission.edition == "2.0"
    words = ["training", verb, "--model", group.model] if old else ["training", group.model, verb, storage]
    reads_fewer = not old and dataset.num_files_generated > dataset.num_files_train
    generated = {"dataset.num_files_generated": dataset.num_files_generated} if reads_fewer else {}
    # On object storage, mlpstorage takes the bucket from BUCKET, and --data-dir is the prefix within it.
    return OfficialWords([*words, *flags, "--data-dir", group.target.backend.split(group.folder)[1]], generated)
