"""The dataset that every real job reads, and the fault that FAULT names. It strikes rank 1, once TRIGGER exists."""

import ctypes
import os
import signal
import threading
import time
from pathlib import Path

import torch

FAULT, TRIGGER, DATA = os.environ["FAULT"], Path(os.environ["TRIGGER"]), Path(os.environ["DATA"])
STEPS, BATCH, STEP_S = int(os.environ["STEPS"]), 4, 0.1
_kept = []


def due(name, rank):
    return name == FAULT and rank in (1, None) and TRIGGER.exists()


class Files(torch.utils.data.Dataset):
    def __init__(self, count):
        self.paths, self.count = sorted(DATA.iterdir()), count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        in_loader(int(os.environ.get("LOCAL_RANK", 0)))
        data = self.paths[index % len(self.paths)].read_bytes()
        return {"x": torch.frombuffer(bytearray(data[:64]), dtype=torch.uint8).float()}


def in_loader(rank):
    if due("worker-exception", rank):
        raise ValueError("a damaged sample")
    if due("worker-killed", rank):
        os.kill(os.getpid(), signal.SIGKILL)
    if due("slow-rank", rank) or due("slow-storage", None):
        time.sleep(0.4)


def in_step(rank):
    """The sleep stands for the accelerator."""
    time.sleep(STEP_S)
    if due("deadlock", rank):
        threading.Event().wait()
    if due("segfault", rank):
        ctypes.string_at(0)
    if due("exception", rank):
        raise ValueError("a bad batch")
    if due("leak", rank):
        _kept.append(os.urandom(8 << 20))


def compute(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        torch.randn(100, 100) @ torch.randn(100, 100)
