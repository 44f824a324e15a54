"""The checkpointing benchmark."""
