"""The Llama 3 models as they are published, and the files that they come in."""

from typing import Annotated

from msgspec import Meta, Struct

from feedbench.workloads.checkpoint import Transformer
from feedbench.workloads.weights import safetensors

INDEX, CONFIG, SINGLE = "model.safetensors.index.json", "config.json", "model.safetensors"
# Hugging Face's transformers begins a new shard before one would pass this.
_SHARD_BYTES = 5 * 10**9
Shapes = dict[str, tuple[int, ...]]


class Architecture(Struct, frozen=True):
    num_layers: Annotated[int, Meta(ge=1, le=1000)]
    transformer: Transformer


class Llama(Struct, frozen=True):
    """Its keys are those of a checkpoint's model, such as model.num_layers."""

    model: Architecture

    def tensors(self) -> Shapes:
        """Return each tensor's shape, in the model's own order."""
        sizes = self.model.transformer
        hidden, wide = sizes.hidden_size, sizes.ffn_hidden_size
        keys = max(1, hidden // sizes.num_attention_heads) * sizes.num_kv_heads
        layer: Shapes = {
            "self_attn.q_proj": (hidden, hidden),
            "self_attn.k_proj": (keys, hidden),
            "self_attn.v_proj": (keys, hidden),
            "self_attn.o_proj": (hidden, hidden),
            "mlp.gate_proj": (wide, hidden),
            "mlp.up_proj": (wide, hidden),
            "mlp.down_proj": (hidden, wide),
            "input_layernorm": (hidden,),
            "post_attention_layernorm": (hidden,),
        }
        shapes: Shapes = {"model.embed_tokens": (sizes.vocab_size, hidden)}
        shapes |= {
            f"model.layers.{n}.{name}": each for n in range(self.model.num_layers) for name, each in layer.items()
        }
        shapes |= {"model.norm": (hidden,), "lm_head": (sizes.vocab_size, hidden)}
        return {f"{name}.weight": shape for name, shape in shapes.items()}

    def shards(self) -> dict[str, Shapes]:
        """Return the tensors of each file, by its name."""
        found: list[Shapes] = []
        room = 0
        for name, shape in self.tensors().items():
            if (size := safetensors.data_bytes(shape)) > room:
                found.append({})
                room = _SHARD_BYTES
            found[-1][name], room = shape, room - size
        if len(found) == 1:
            return {SINGLE: found[0]}
        return {f"model-{n:05}-of-{len(found):05}.safetensors": shapes for n, shapes in enumerate(found, 1)}

    def side_files(self) -> dict[str, dict[str, object]]:
        """Return the JSON that lies beside the shards, by its files' names. Each begins with our mark."""
        sizes, shards = self.model.transformer, self.shards()
        config: dict[str, object] = {
            **safetensors.MARK,
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "torch_dtype": "bfloat16",
            "num_hidden_layers": self.model.num_layers,
            "vocab_size": sizes.vocab_size,
            "hidden_size": sizes.hidden_size,
            "intermediate_size": sizes.ffn_hidden_size,
            "num_attention_heads": sizes.num_attention_heads,
            "num_key_value_heads": sizes.num_kv_heads,
        }
        total = sum(map(safetensors.data_bytes, self.tensors().values()))
        index: dict[str, object] = {"metadata": {**safetensors.MARK, "total_size": total}}
        index["weight_map"] = {name: file for file, shapes in shards.items() for name in shapes}
        return {CONFIG: config} if SINGLE in shards else {CONFIG: config, INDEX: index}


MODELS = {
    name: Llama(Architecture(layers, Transformer(128_256, hidden, wide, heads, num_kv_heads=8)))
    for name, layers, hidden, wide, heads in (
        ("llama3-8b", 32, 4096, 14_336, 32),
        ("llama3-70b", 80, 8192, 28_672, 64),
        ("llama3-405b", 126, 16_384, 53_248, 128),
    )
}
