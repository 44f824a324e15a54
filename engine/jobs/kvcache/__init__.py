"""The KV cache benchmark."""
