# Your own job, as a DLIO workload: here files of 2 MB, in batches of 4 that take 0.1 s each.
#   feedbench training datagen --workload-file own-workload.yaml --data-dir /mnt/test
#   feedbench training run --workload-file own-workload.yaml --data-dir /mnt/test
# `feedbench report --workload` writes such a file from a job that was watched.
model:
  name: my_model
dataset:
  format: npz
  num_files_train: 96
  num_samples_per_file: 1
  record_length_bytes: 2000000
reader:
  batch_size: 4
  read_threads: 4
train:
  epochs: 1
  computation_time: 0.1
metric:
  au: 0.9
