# What do periodic checkpoints cost the training job beside them?
#   feedbench training datagen -m retinanet -dd /mnt/test -p dataset.num_files_train=960
#   feedbench mix mix-training.yaml
# It is small, so that it runs anywhere. For a real answer, give it your own counts and several minutes,
# and remove the keys that shrink the dataset and the model.
duration: 10
groups:
  train:
    job: training
    model: retinanet
    num-accelerators: 1
    data-dir: /mnt/test
  save:
    job: checkpointing
    model: llama3-8b
    num-processes: 2
    checkpoint-folder: /mnt/test
    start-after: 2
    params:
      model.num_layers: 1
      model.transformer.hidden_size: 256
      checkpoint.num_checkpoints_write: 2
      checkpoint.num_checkpoints_read: 0
      checkpoint.time_between_checkpoints: 2
