"""Run folders as mlpstorage and DLIO write them, with only the fields that we read."""

import json

RETINANET = """\
workload:
  model: {name: retinanet}
  framework: pytorch
  dataset: {data_folder: /mnt/r, format: jpeg, num_files_train: 2200000, record_length_bytes: 322957}
  reader: {data_loader: pytorch, batch_size: 36, read_threads: 12, file_shuffle: seed, sample_shuffle: seed}
  train: {epochs: 8, computation_time: 0.071325}
  metric: {au: 0.85}
"""
ON_B200 = RETINANET.replace("batch_size: 36", "batch_size: 24").replace("0.071325", "0.04755")
LLAMA_8B = """\
model:
  name: llama_8b
  num_layers: 32
  parallelism: {pipeline: 1, tensor: 1, zero_stage: 3}
  transformer: {vocab_size: 128256, hidden_size: 4096, ffn_hidden_size: 14336, num_attention_heads: 32, num_kv_heads: 8}
workflow: {generate_data: false, train: false, checkpoint: true}
checkpoint:
  checkpoint_folder: /mnt/c
  time_between_checkpoints: 5
  num_checkpoints_write: 10
  num_checkpoints_read: 10
  fsync: true
"""


def at(minute, second=0):
    return f"2026-07-01T10:{minute:02}:{second:02}.000000"


def training_run(folder, minute=0, au=91.5, config=RETINANET, settings="dlio_config", metadata=None, **summary):
    """Two hosts of 64 GiB, added into the first entry as DLIO does."""
    metric = {
        "train_au_percentage": [au, au],
        "train_throughput_samples_per_second": [900, 950],
        "train_au_mean_percentage": au,
        "train_throughput_mean_samples_per_second": 925,
        "train_io_mean_MB_per_second": 285,
        "train_au_meet_expectation": "success" if au >= 85 else "fail",
    }
    usual = {"num_accelerators": 2, "num_hosts": 2, "host_memory_GB": [128, 0], "metric": metric}
    return _write(folder, minute, config, settings, metadata, usual | summary)


def checkpoint_run(folder, minute, writes, reads, config=LLAMA_8B, metadata=None):
    config = config.replace("write: 10", f"write: {writes}").replace("read: 10", f"read: {reads}")
    summary = {"num_accelerators": 8, "host_memory_GB": [64], "metric": {"checkpoint_size_GB": 104.7}}
    return _write(folder, minute, config, "dlio_config", metadata, summary)


def kvcache_run(folder, tokens_per_s, p95_ms, gib_per_s=2.5):
    option = {"option": 1, "rank_count": 1, "trial_count": 3, "partial_failure": False}
    option |= {f"aggregated_{verb}_bandwidth_gbps": gib_per_s for verb in ("read", "write")}
    option |= {"aggregated_avg_throughput_tokens_per_sec": tokens_per_s, "aggregated_p95_latency_ms": p95_ms}
    summary = {"run_datetime": "20260701_100000", "npernode": 1, "host_count": 1, "total_ranks": 1}
    folder.mkdir()
    (folder / "summary.json").write_text(json.dumps(summary | {"trials_per_option": 3, "options": {"1": option}}))
    return folder


def _write(folder, minute, config, settings, metadata, summary):
    """Each run takes two minutes."""
    (folder / settings).mkdir(parents=True)
    (folder / settings / "config.yaml").write_text(config)
    (folder / "summary.json").write_text(json.dumps({"start": at(minute), "end": at(minute + 2), **summary}))
    if metadata:
        (folder / "run_1_metadata.json").write_text(json.dumps(metadata))
    return folder
