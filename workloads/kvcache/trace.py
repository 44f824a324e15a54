"""Traces of inference requests, in Mooncake's or Qwen-Bailian's format: a JSON object a line, in order of time."""

import json
import math
from collections.abc import Iterator
from itertools import accumulate, count, islice
from pathlib import Path
from random import Random
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from feedbench.workloads.errors import Refusal

BLOCK_TOKENS, _BAILIAN_BLOCK_TOKENS = 512, 16
_MOST_BYTES, _LONGEST_LINE, _MOST_EMPTY_LINES = 256 << 20, 1 << 20, 1000
# By a word in their first line.
_WITHOUT_PREFIXES = {
    "Request tokens": "a BurstGPT trace",
    "ContextTokens": "one of Azure's LLM inference traces",
    '"conversations"': "a ShareGPT dataset",
    '"input_length"': "a trace of lengths with no block ids",
}
_Count = Annotated[int, Meta(ge=0)]
_SYSTEM_PROMPTS, _OPEN_CONVERSATIONS, _FOLLOWS_UP, _MOST_TOKENS = 4, 64, 0.6, 64_000


class TracedRequest(Struct, kw_only=True, omit_defaults=True):
    # In milliseconds.
    timestamp: Annotated[float, Meta(ge=0, le=1e15)]
    input_length: _Count
    output_length: _Count = 0
    # One for each block of the input, of which the last may be partial. Equal ids mean an equal prefix.
    hash_ids: list[int]
    # Only Qwen-Bailian's lines have one.
    chat_id: int | None = None

    @property
    def block_tokens(self) -> int:
        return BLOCK_TOKENS if self.chat_id is None else _BAILIAN_BLOCK_TOKENS

    @property
    def full_blocks(self) -> list[int]:
        return self.hash_ids[: self.input_length // self.block_tokens]


def read(path: Path) -> Iterator[TracedRequest]:
    # Tools that export tables write 512 as 512.0 or "512".
    decoder, before = msgspec.json.Decoder(TracedRequest, strict=False), None
    for number, line in _lines(path):
        try:
            request = _in_mooncakes_terms(decoder.decode(line))
            _check(request, before)
        except (ValueError, RecursionError) as error:
            raise (not before and _foreign(path, line)) or _damaged(path, number, line, error) from None
        yield (before := request)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not empty, with their numbers."""
    try:
        if not path.is_file() or path.stat().st_size > _MOST_BYTES:
            raise Refusal(f"{path} is not a file of at most 256 MiB. Name a trace, or its first part.")
        with path.open("rb") as start:
            encoding, last = json.detect_encoding(start.read(4)), 0
        with path.open(encoding=encoding, errors="replace") as file:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                if line.strip():
                    yield (last := number), line
                elif number - last > _MOST_EMPTY_LINES:
                    raise Refusal(f"{path} has over {_MOST_EMPTY_LINES:,} empty lines after line {last}. Remove them.")
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from None


def _in_mooncakes_terms(request: TracedRequest) -> TracedRequest:
    """Convert a line of Qwen-Bailian's, whose times are seconds and whose ids do not depend on the prefix."""
    if request.chat_id is not None:
        request.timestamp *= 1000
        request.hash_ids = list(accumulate(request.hash_ids, lambda prefix, block: hash((prefix, block))))
    return request


def _check(request: TracedRequest, before: TracedRequest | None) -> None:
    tokens, size, ids = request.input_length, request.block_tokens, len(request.hash_ids)
    if before and before.block_tokens != size:
        raise ValueError("it is in another format than the one above it")
    if before and request.timestamp < before.timestamp:
        raise ValueError("its timestamp is before the one above it")
    if not tokens // size <= ids <= math.ceil(tokens / size):
        raise ValueError(f"it has {ids:,} hash_ids for {tokens:,} tokens, not one for each {size}")


def _foreign(path: Path, first_line: str) -> Refusal | None:
    """Explain a sound trace that does not say which requests share a prefix."""
    kind = next((kind for word, kind in _WITHOUT_PREFIXES.items() if word in first_line), None)
    if not kind or "hash_ids" in first_line:
        return None
    return Refusal(
        f"{path} is {kind}, which does not say which requests share a prefix, so it has no hits to replay. "
        "Use a trace of Mooncake's or Qwen-Bailian's, or one from `feedbench kvcache maketrace`."
    )


def _damaged(path: Path, number: int, line: str, error: Exception) -> Refusal:
    if "\0" in line:
        return Refusal(f"{path}, line {number}, is not text. If the trace is compressed, unpack it first.")
    if line.startswith("version https://git-lfs"):
        return Refusal(f"{path} is a Git LFS pointer, and not the trace itself. Fetch that with `git lfs pull`.")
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
