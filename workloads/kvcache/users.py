"""A rank's users. Upstream draws the same ones from the same seed, so the order of the draws cannot change."""

from random import Random
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct

# In the order in which they are served.
INTERACTIVE, RESPONSIVE, BATCH = range(3)
# The ranges of the context's tokens, the output's tokens and the seconds between requests.
_CHATBOT = (512, 4096), (50, 200), (0.1, 0.5)
_CODING = (4096, 25000), (100, 500), (0.2, 1.0)
_DOCUMENT = (4096, 16384), (200, 800), (0.3, 1.5)


class User(NamedTuple):
    urgency: int
    context_tokens: int
    output_tokens: int
    think_s: float


class Population(Struct):
    users: int
    interactive: int
    responsive: int
    batch: int
    context_tokens_min: int
    context_tokens_max: int
    context_tokens_mean: float


def draw(count: int, random: Random) -> list[User]:
    users = []
    for _ in range(count):
        context, output, think = random.choice((_CHATBOT, _CODING, _DOCUMENT))
        urgency = INTERACTIVE if (share := random.random()) < 0.15 else RESPONSIVE if share < 0.5 else BATCH
        users.append(User(urgency, random.randint(*context), random.randint(*output), random.uniform(*think)))
    return users


def population(count: int, seed: int) -> Population:
    users = draw(count, Random(seed))
    contexts, classes = [user.context_tokens for user in users], [user.urgency for user in users]
    interactive, responsive, batch = map(classes.count, (INTERACTIVE, RESPONSIVE, BATCH))
    return Population(count, interactive, responsive, batch, min(contexts), max(contexts), fmean(contexts))
