# A scale-up: new servers load their weights while the others go on using their KV cache.
#   feedbench modelload datagen -m llama3-8b --model-dir /mnt/test/llama -p model.num_layers=2 model.transformer.hidden_size=256
#   feedbench kvcache maketrace trace.jsonl --requests 100
#   feedbench mix mix-inference.yaml
# It is small, so that it runs anywhere. For a real answer, give it your own model, trace and hosts.
duration: 8
groups:
  serve:
    job: kvcache
    trace: trace.jsonl
    model: tiny-1b
    tensor-parallel: 8
    cache-size: 1GiB
    cache-dir: /mnt/test/kvcache
  scale-up:
    job: modelload
    model-dir: /mnt/test/llama
    method: mmap
    tensor-parallel: 2
    start-after: 3
