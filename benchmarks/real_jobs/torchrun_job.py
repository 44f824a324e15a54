"""A hand-written DistributedDataParallel loop that prints a plain line, and in which rank 0 alone validates."""

import files
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
optimizer = torch.optim.SGD(model.parameters(), 1e-6)
dataset = files.Files(2 * files.BATCH * files.STEPS)
sampler = torch.utils.data.DistributedSampler(dataset)
for step, batch in enumerate(torch.utils.data.DataLoader(dataset, files.BATCH, sampler=sampler, num_workers=2), 1):
    files.in_step(rank)
    model(batch["x"]).mean().backward()
    optimizer.step()
    if not rank:
        print(f"step {step}/{files.STEPS}")
    if files.FAULT == "none" and step == files.STEPS // 2:
        files.compute(0 if rank else 16)
        dist.barrier()
dist.destroy_process_group()
