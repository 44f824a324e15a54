# A short training run: can the storage keep two B200s busy on small files?
#   feedbench training datagen --plan training.yaml
#   feedbench training run --plan training.yaml
# The keys are the flags' long names, and flags override them.
job: training
model: retinanet
num-accelerators: 2
data-dir: /mnt/test
params:
  dataset.num_files_train: 960
  train.epochs: 1
