"""The KV cache benchmark: an inference server that spills its attention state to storage."""
