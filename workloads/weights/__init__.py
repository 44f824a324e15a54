"""A language model's weights as safetensors files: their format, their published shapes, and each rank's slices."""
