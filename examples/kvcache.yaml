# Serve a KV cache for a few users, with each entry divided among eight GPUs.
#   feedbench kvcache run --plan kvcache.yaml
job: kvcache
model: tiny-1b
num-users: 4
tensor-parallel: 8
duration: 3
storage-capacity-gb: 1
cache-dir: /mnt/test
