"""The requests that a rank's users send. They do not wait for answers, so the queue grows all through a trial."""

import heapq
from collections import OrderedDict, deque
from random import Random

from msgspec import Struct

from feedbench.workloads.kvcache import keys, users
from feedbench.workloads.kvcache.steps import Gate

_KEEPS_CONVERSATION, _MOST_TURNS, _CONVERSATIONS_REMEMBERED = 0.8, 50, 1000
_LONGEST_DECODED_TOKENS = 9999
RAG_SHARE, _RAG_CHUNKS = 0.1, 5


class Request(Struct, gc=False):
    key: int
    context_tokens: int
    output_tokens: int
    # The key of its conversation's turn 0, if it has one.
    conversation: int | None = None
    prefills: bool = True
    decodes: bool = True


class Traffic:
    def __init__(self, user_count: int, seed: int, multi_turn: bool, began_unix_s: float) -> None:
        self.random = Random(seed)
        self._users, self._multi_turn, self._began_s = users.draw(user_count, self.random), multi_turn, began_unix_s
        self._due = sorted((self._think_s(user), number) for number, user in enumerate(self._users))
        self._talking: dict[int, int] = {}
        # How many turns each conversation has had, with the one that was last added to at the end.
        self._turns: OrderedDict[int, int] = OrderedDict()
        self._queues: tuple[deque[Request], ...] = (deque(), deque(), deque())
        # For RAG: the tokens of each chunk, of the documents that have been stored so far.
        self.documents: list[list[int]] = []
        # One may pass for each request in the queues.
        self.waiting = Gate(0)
        self.offered = 0

    @property
    def next_s(self) -> float:
        return self._due[0][0]

    def advance(self, now_s: float) -> None:
        """Queue all that is due, by this many seconds into the trial."""
        while self.next_s <= now_s:
            at_s, number = self._due[0]
            heapq.heapreplace(self._due, (at_s + self._think_s(self._users[number]), number))
            self._send(number, at_s)

    def take(self) -> tuple[int, Request]:
        """Return the oldest request of the most urgent class, after that class."""
        return next((urgency, queue.popleft()) for urgency, queue in enumerate(self._queues) if queue)

    def other_turns(self, request: Request) -> list[int]:
        """Return the keys of a conversation's other turns, from its second turn on. Later ones count too."""
        if (first := request.conversation) is None or request.key == first + 1:
            return []
        return [key for key in range(first + 1, first + 1 + self._turns.get(first, 0)) if key != request.key]

    def retrieval(self) -> tuple[int, list[int]]:
        """Choose a document and a few of its chunks. The earlier a chunk is, the likelier."""
        document = self.random.randrange(len(self.documents))
        chunks = range(len(self.documents[document]))
        # Sorting by these draws is choosing one after another with weights of 1/i.
        return document, sorted(chunks, key=lambda chunk: self.random.expovariate(1 / (chunk + 1)))[:_RAG_CHUNKS]

    def _think_s(self, user: users.User) -> float:
        return user.think_s * self.random.uniform(0.8, 1.2)

    def _send(self, number: int, at_s: float) -> None:
        user, random = self._users[number], self.random
        context, output = (random.randint(most // 4, most) for most in (user.context_tokens, user.output_tokens))
        first = self._conversation(number, at_s) if self._multi_turn else None
        key = keys.of_request(number, self.offered) if first is None else first + self._turns[first]
        self._queue(user, Request(key, context, output, first, decodes=context <= _LONGEST_DECODED_TOKENS))
        if self.documents and random.random() < RAG_SHARE:
            document, chunks = self.retrieval()
            tokens = sum(self.documents[document][chunk] for chunk in chunks)
            self._queue(user, Request(keys.of_document(document), tokens, random.randint(50, 200), prefills=False))

    def _conversation(self, number: int, at_s: float) -> int:
        """Add a turn to the user's conversation, or to a new one."""
        first = self._talking.get(number, -1)
        if self._turns.get(first, _MOST_TURNS) >= _MOST_TURNS or self.random.random() >= _KEEPS_CONVERSATION:
            first = self._talking[number] = keys.of_turn(number, int(1000 * (self._began_s + at_s)), 0)
        self._turns[first] = self._turns.pop(first, 0) + 1
        if len(self._turns) > _CONVERSATIONS_REMEMBERED:
            self._turns.popitem(last=False)
        return first

    def _queue(self, user: users.User, request: Request) -> None:
        self._queues[user.urgency].append(request)
        self.offered += 1
        self.waiting.leave()
