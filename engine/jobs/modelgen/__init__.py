"""`modelload datagen`: write a model's weights as safetensors files."""
