"""Traces of inference requests in Mooncake's format: one JSON object a line, in the order of their times."""

import json
import math
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from random import Random
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from feedbench.workloads.errors import Refusal

BLOCK_TOKENS = 512
_MOST_BYTES, _LONGEST_LINE = 256 << 20, 1 << 20
_Count = Annotated[int, Meta(ge=0)]
_SYSTEM_PROMPTS, _OPEN_CONVERSATIONS, _FOLLOWS_UP, _MOST_TOKENS = 4, 64, 0.6, 64_000


class TracedRequest(Struct, kw_only=True):
    # In milliseconds.
    timestamp: Annotated[float, Meta(ge=0, le=1e15)]
    input_length: _Count
    output_length: _Count = 0
    # One for each 512 tokens of the input, of which the last may be partial. Equal ids mean an equal prefix.
    hash_ids: list[int]

    @property
    def full_blocks(self) -> list[int]:
        return self.hash_ids[: self.input_length // BLOCK_TOKENS]


def read(path: Path) -> Iterator[TracedRequest]:
    # Tools that export tables write 512 as 512.0 or "512".
    decoder, latest = msgspec.json.Decoder(TracedRequest, strict=False), 0.0
    try:
        if not path.is_file() or path.stat().st_size > _MOST_BYTES:
            raise Refusal(f"{path} is not a file of at most 256 MiB. Name a trace, or its first part.")
        with path.open("rb") as start:
            encoding = json.detect_encoding(start.read(4))
        with path.open(encoding=encoding, errors="replace") as file:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                if line.strip():
                    try:
                        request = decoder.decode(line)
                        _check(request, latest)
                    except (ValueError, RecursionError) as error:
                        raise _damaged(path, number, line, error) from None
                    latest = request.timestamp
                    yield request
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from None


def _check(request: TracedRequest, latest: float) -> None:
    if request.timestamp < latest:
        raise ValueError("its timestamp is before the one above it")
    if (
        not request.input_length // BLOCK_TOKENS
        <= len(request.hash_ids)
        <= math.ceil(request.input_length / BLOCK_TOKENS)
    ):
        raise ValueError(
            f"it has {len(request.hash_ids):,} hash_ids for {request.input_length:,} tokens, not one for each 512"
        )


def _damaged(path: Path, number: int, line: str, error: Exception) -> Refusal:
    if "\0" in line:
        return Refusal(f"{path}, line {number}, is not text. If the trace is compressed, unpack it first.")
    shape = "Each line is one JSON object with timestamp, input_length and hash_ids."
    return Refusal(f"{path}, line {number}, is damaged: {error}. {shape} Mend that line or remove it.")


def generate(requests: int, per_s: float, seed: int) -> Iterator[bytes]:
    """Yield the lines of a trace of conversations, in which a turn repeats all the turns before it."""
    random, ids, now_ms = Random(seed), count(), 0.0
    prompts = [(BLOCK_TOKENS, [next(ids)]) for _ in range(_SYSTEM_PROMPTS)]
    # The tokens of each so far, and the ids of its full blocks.
    conversations: list[tuple[int, list[int]]] = []
    for _ in range(requests):
        follows = conversations and random.random() < _FOLLOWS_UP
        tokens, known = conversations.pop(random.randrange(len(conversations))) if follows else random.choice(prompts)
        tokens += 1 + min(_MOST_TOKENS // 2, int(random.lognormvariate(7.3, 1)))
        hash_ids = [*known, *islice(ids, math.ceil(tokens / BLOCK_TOKENS) - len(known))]
        request = TracedRequest(
            timestamp=round(now_ms), input_length=tokens, output_length=random.randint(20, 700), hash_ids=hash_ids
        )
        yield msgspec.json.encode(request) + b"\n"
        if tokens < _MOST_TOKENS // 2:
            conversations = [
                *conversations[1 - _OPEN_CONVERSATIONS :],
                (tokens + request.output_length, request.full_blocks),
            ]
        now_ms += 1000 * random.expovariate(per_s)
