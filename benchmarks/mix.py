"""Hold `mix` to a pipe of known size, and a mix of one group to that job's own command."""

import contextlib
import json
import sys

from harness import Table, workspace
from support.storage import Storage

PIPE, DURATION_S = 40e6, 30
_CHECKPOINTS = (
    "model.num_layers=4 model.transformer.hidden_size=256 model.transformer.ffn_hidden_size=896 "
    "model.transformer.vocab_size=256 checkpoint.num_checkpoints_write=10 checkpoint.num_checkpoints_read=0 "
    "checkpoint.time_between_checkpoints=0"
)


def main():
    table = Table()
    with workspace("/dev/shm") as (cli, scratch):
        cli.datagen(scratch / "data", "retinanet", 2000)
        with contextlib.closing(Storage(scratch / "data", scratch / "fuse", bandwidth=PIPE, writable=True)) as storage:
            at = str(storage.path)
            groups = {
                "train": {"job": "training", "model": "retinanet", "data-dir": at},
                "save": {"job": "checkpointing", "model": "llama3-8b", "num-processes": 2, "checkpoint-folder": at},
            }
            groups["save"]["params"] = _CHECKPOINTS
            own = {
                "train": cli.run(f"training run -m retinanet --duration {DURATION_S} -dd", at),
                "save": cli.run(f"checkpointing run -m llama3-8b -np 2 -p {_CHECKPOINTS} -cf", at),
            }

            def mix(*names):
                chosen = {"duration": DURATION_S, "groups": {name: groups[name] for name in names}}
                (file := scratch / "mix.yaml").write_text(json.dumps(chosen))
                return cli.run("mix --no-baseline", file).result["groups"]

            rates = {"train": "read_bytes_per_s", "save": "slowest_write_bytes_per_s"}
            for name, rate in rates.items():
                share = mix(name)[name]["metrics"][rate] / own[name].metrics[rate]
                table.row(
                    f"{name} as a mix of one", f"{share:.1%} of its own rate", "within 3%", abs(share - 1) <= 0.03
                )
            share = sum(group["metrics"][rates[name]] for name, group in mix(*groups).items()) / PIPE
            table.row("The two groups' rates together", f"{share:.1%} of the pipe", "within 10%", abs(share - 1) <= 0.1)
    sys.exit(bool(table.missed))


if __name__ == "__main__":
    main()
