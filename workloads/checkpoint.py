"""A checkpoint model's settings, under DLIO's keys, and the exact files that each rank writes."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from feedbench.workloads.errors import Refusal

Size = Annotated[int, Meta(ge=1, le=10**7)]
Repeats = Annotated[int, Meta(ge=0, le=10**5)]

# Each of our files begins with this, which is how we know that it is ours to replace.
MARK = b"feedbench ckpt 1"

# The processes of the rules' subset mode: those of one host.
SUBSET_RANKS = 8
_WEIGHT_BYTES = 2
# Three fp32 values for each parameter.
_OPTIMIZER_BYTES = 12


class Parallelism(Struct, frozen=True):
    tensor: Size
    pipeline: Size
    # The CLOSED value. With more processes than that makes, it grows.
    data: Size
    zero_stage: Annotated[int, Meta(ge=0, le=3)]


class Transformer(Struct, frozen=True):
    vocab_size: Size
    hidden_size: Size
    ffn_hidden_size: Size
    num_attention_heads: Size
    num_kv_heads: Size


class Model(Struct, frozen=True):
    num_layers: Annotated[int, Meta(ge=1, le=10**4)]
    parallelism: Parallelism
    transformer: Transformer


class Checkpoint(Struct, frozen=True):
    num_checkpoints_write: Repeats = 10
    num_checkpoints_read: Repeats = 10
    time_between_checkpoints: Annotated[float, Meta(ge=0, le=86400)] = 5
    fsync: bool = True
    mode: Literal["default", "subset"] = "default"


class Checkpointing(Struct, frozen=True):
    model: Model
    checkpoint: Checkpoint = Checkpoint()


class Sharding:
    """How a model is spread over `ranks`. Fewer than the CLOSED count write only their own share of it."""

    def __init__(self, workload: Checkpointing, ranks: int) -> None:
        self._model, self._ranks = workload.model, ranks
        split = workload.model.parallelism
        self.replica_ranks = split.tensor * split.pipeline
        self.closed_ranks = self.replica_ranks * split.data
        self.subset = ranks < self.closed_ranks
        self._replicas = split.data if self.subset else ranks // self.replica_ranks
        if not self.subset and ranks % self.replica_ranks:
            raise Refusal(f"Above {self.closed_ranks} processes, the count must be a multiple of {self.replica_ranks}.")

    @property
    def checkpoint_bytes(self) -> int:
        return sum(map(self.rank_bytes, range(self._ranks)))

    def rank_bytes(self, rank: int) -> int:
        return sum(size for _, size in self.files(rank))

    def files(self, rank: int) -> list[tuple[str, int]]:
        """Return a rank's names and sizes, in the order of writing: the model, then the optimizer."""
        split, hidden = self._model.parallelism, self._model.transformer.hidden_size
        replica, part = divmod(rank, self.replica_ranks)
        prefix = f"zero_pp_rank_{replica}_mp_rank_{part}"
        layers = {layer: _WEIGHT_BYTES * self._elements(layer) for layer in self._layers(part // split.tensor)}
        if not split.zero_stage and replica:
            # Without ZeRO every replica holds the same, and only the first saves it.
            return []
        if split.zero_stage in (0, 3):
            files = [(f"{prefix}_model_states.pt", sum(layers.values()))]
        else:
            files = [
                (f"layer_{layer}-model_{part}_model_states.pt", size) for layer, size in layers.items() if not replica
            ]
        shards = self.replica_ranks * (self._replicas if split.zero_stage else 1)
        optimized = self._parameters() // shards + 5 * hidden
        return [*files, (f"{prefix}_optim_states.pt", _OPTIMIZER_BYTES * optimized)]

    def _layers(self, stage: int) -> range:
        """Layer 0 is the embedding, and the two after the last are the output head and the final norm."""
        stages = self._model.parallelism.pipeline
        each, extra = divmod(self._model.num_layers, stages)
        first = 1 + stage * each + min(stage, extra)
        return range(first - (stage == 0), first + each + (stage < extra) + 2 * (stage == stages - 1))

    def _matrices(self) -> list[int]:
        sizes = self._model.transformer
        hidden, ffn = sizes.hidden_size, sizes.ffn_hidden_size
        key_values = hidden // sizes.num_attention_heads * sizes.num_kv_heads
        return [hidden * (hidden + 2 * key_values), hidden * hidden, 2 * hidden * ffn, hidden * ffn]

    def _parameters(self) -> int:
        hidden, vocabulary = self._model.transformer.hidden_size, self._model.transformer.vocab_size
        return 2 * vocabulary * hidden + hidden + self._model.num_layers * (2 * hidden + sum(self._matrices()))

    def _elements(self, layer: int) -> int:
        split, hidden, count = self._model.parallelism, self._model.transformer.hidden_size, self._model.num_layers
        shards = self._replicas if split.zero_stage == 3 else 1
        if layer in (0, count + 1):
            return hidden * self._model.transformer.vocab_size // split.tensor // shards
        if layer == count + 2:
            return hidden // shards
        return 2 * (hidden // shards) + sum(matrix // split.tensor // shards for matrix in self._matrices())
