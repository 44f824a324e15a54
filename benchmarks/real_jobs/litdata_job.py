"""litdata, streaming through its cache with a tqdm bar: litdata_job.py SOURCE CACHE, or with SOURCE alone, write it."""

import os
import sys

import files
import litdata
import tqdm
from litdata.streaming.cache import Cache

if not sys.argv[2:]:
    os.mkdir(sys.argv[1])
    writer = Cache(sys.argv[1], chunk_bytes="2MB")
    for index in range(files.BATCH * files.STEPS):
        writer[index] = os.urandom(100_000)
    writer.done()
    writer.merge()
    sys.exit()


class Stream(litdata.StreamingDataset):
    def __getitem__(self, index):
        files.in_loader(None)
        return len(super().__getitem__(index))


dataset = Stream(f"local:{sys.argv[1]}", cache_dir=sys.argv[2], max_cache_size="30MB")
for _ in tqdm.tqdm(litdata.StreamingDataLoader(dataset, batch_size=files.BATCH, num_workers=2)):
    files.in_step(None)
