# Write and read two checkpoints of a small model. Remove the model's keys for llama3-8b's own 105 GiB.
#   feedbench checkpointing run --plan checkpointing.yaml
job: checkpointing
model: llama3-8b
num-processes: 2
checkpoint-folder: /mnt/test
params:
  model.num_layers: 1
  model.transformer.hidden_size: 256
  checkpoint.num_checkpoints_write: 2
  checkpoint.num_checkpoints_read: 2
  checkpoint.time_between_checkpoints: 0
