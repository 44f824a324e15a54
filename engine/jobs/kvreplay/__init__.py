"""The replay of an inference server's trace against a store of KV cache blocks."""
