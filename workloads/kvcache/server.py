"""One rank's inference server in one trial: its workers, and what each does with a request."""

from array import array

from feedbench.workloads.kvcache import keys
from feedbench.workloads.kvcache.settings import KvWorkload, Setting, model_named
from feedbench.workloads.kvcache.steps import Steps
from feedbench.workloads.kvcache.tiers import Tiers
from feedbench.workloads.kvcache.traffic import RAG_SHARE, Request, Traffic

TOKEN_S = {"none": 0, "fast": 0.002, "realistic": 0.03}
_PREFIX_SHARE, _PREFIX_TOKENS = 0.2, (5, 9, 6)
_TOKENS_A_READ, _CHUNK_TOKENS = 32, 512
# After a trial's end, upstream waits this long for each worker that is still serving a request.
WORKER_GRACE_S = 2


class Server:
    def __init__(
        self, workload: KvWorkload, setting: Setting, rank: int, storage_bytes: float, began_unix_s: float
    ) -> None:
        self._workload, self._setting, self._token_bytes = workload, setting, workload.token_bytes(setting)
        self.traffic = Traffic(setting.users, workload.seed + rank, workload.multi_turn, began_unix_s)
        self.tiers = Tiers(setting.ram_bytes, storage_bytes, setting.writers)
        self._open = True
        # Of the requests that were served: how many of each class, their output, and each one's time in I/O.
        self.served, self.tokens, self.io_s = [0, 0, 0], 0, array("d")
        self._storing: set[int] = set()

    def workers(self) -> list[Steps[None]]:
        return [
            *(self._work() for _ in range(self._setting.workers)),
            *([self._ingest()] * bool(self._workload.rag_documents)),
        ]

    def close(self) -> None:
        """Let each worker end when it has served the request that it has."""
        self._open = False
        while self.traffic.waiting.waiting:
            self.traffic.waiting.leave()

    def _work(self) -> Steps[None]:
        while self._open:
            yield from self.traffic.waiting.enter()
            if self._open:
                urgency, request = self.traffic.take()
                self.io_s.append((yield from self._serve(request)))
                self.served[urgency] += 1
                self.tokens += request.output_tokens

    def _serve(self, request: Request) -> Steps[float]:
        """Return its time in reads and writes."""
        traffic, tiers, random, seconds = self.traffic, self.tiers, self.traffic.random, 0.0
        tokens = request.context_tokens
        if self._workload.prefix_caching and random.random() < _PREFIX_SHARE:
            # Upstream looks a prefix up, and never stores one.
            tokens -= random.choice(_PREFIX_TOKENS)
            tiers.misses += 1
        for key in traffic.other_turns(request):
            seconds += (yield from tiers.read(key)) or 0
        if request.prefills:
            seconds += yield from tiers.write(request.key, tokens * self._token_bytes)
        if traffic.documents and random.random() < RAG_SHARE:
            document, chunks = traffic.retrieval()
            for chunk in chunks:
                seconds += (yield from tiers.read(keys.of_document(document, chunk))) or 0
        if request.decodes:
            seconds += yield from self._decode(request, tokens)
        if token_s := TOKEN_S[self._workload.generation_mode]:
            yield request.output_tokens * token_s
        return seconds

    def _decode(self, request: Request, tokens: int) -> Steps[float]:
        if (seconds := (yield from self.tiers.read(request.key))) is not None:
            for _ in range(0, request.output_tokens, _TOKENS_A_READ):
                seconds += (yield from self.tiers.read(request.key)) or 0
        elif request.key not in self._storing:
            # Several requests about one document can miss at once, and only one of them may write its file.
            self._storing.add(request.key)
            seconds = yield from self.tiers.write(request.key, tokens * self._token_bytes)
            self._storing.remove(request.key)
        return seconds or 0

    def _ingest(self) -> Steps[None]:
        least, most = (1024, 4096) if model_named(self._setting.model).large else (4000, 12000)
        for document in range(self._workload.rag_documents):
            tokens = self.traffic.random.randint(least, most)
            chunks = [min(_CHUNK_TOKENS, tokens - start) for start in range(0, tokens, _CHUNK_TOKENS)]
            for chunk, count in enumerate(chunks):
                if not self._open:
                    return
                yield from self.tiers.write(keys.of_document(document, chunk), count * self._token_bytes)
            self.traffic.documents.append(chunks)
