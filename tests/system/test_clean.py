"""`clean` removes what feedbench made, and nothing else."""

import os

from support.datasets import SMALL, foreign

CHECKPOINT = (
    "checkpointing run -m llama3-8b -np 1 -ncw 1 -ncr 0 -p model.num_layers=1 model.transformer.vocab_size=256 "
    "model.transformer.hidden_size=256 model.transformer.ffn_hidden_size=896 checkpoint.time_between_checkpoints=0 -cf"
)
KV = "kvcache run -m tiny-1b --tensor-parallel 128 --num-users 2 --duration 1 --open --allow-invalid-params"


def make_one_of_each(cli, folder):
    cli.datagen(folder, "retinanet", 30, *SMALL["retinanet"], "dataset.num_subfolders_train=3")
    cli.datagen(f"{folder}/deep/er", "resnet50", 2, *SMALL["resnet50"])
    assert cli.run(CHECKPOINT, folder).code == 0
    assert cli.run(f"{KV} --skip-check separation --cache-dir", f"{folder}/kv").code == 0


def test_on_a_file_system(cli, tmp_path):
    make_one_of_each(cli, root := tmp_path / "store")
    theirs = foreign(root / "dlio", "jpeg", 3)
    for name in ("retinanet/train/0/img_99_of_30.jpeg", "llama3-8b/global_epoch1_step1/a.pt", "kv/rank_0/a.npy"):
        (root / name).write_text("mine")
        theirs.append(root / name)
    cli.datagen(tmp_path / "elsewhere", "retinanet", 2, *SMALL["retinanet"])
    (root / "link").symlink_to(tmp_path / "elsewhere")

    def files():
        return {os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names}

    before, listed = files(), cli.run("clean", root).result
    assert sorted(each["what"] for each in listed["found"]) == ["KV cache", "checkpoints", "dataset", "dataset"]
    assert (files(), sum(each["files"] for each in listed["found"])) == (before, len(before) - len(theirs))

    reading = cli.start("training run -m retinanet --duration 600 -dd", root)
    reading.stepping()
    assert (cli.run("clean --remove", root).code, files()) == (2, before)
    cli.run("stop")

    assert cli.run("clean --remove", root).result["removed_bytes"] == sum(one["size_bytes"] for one in listed["found"])
    assert (files(), list((root / "deep/er").iterdir())) == (set(map(str, theirs)), [])
    assert len(list((tmp_path / "elsewhere").rglob("*.jpeg"))) == 2


def test_on_s3(cli, s3):
    make_one_of_each(cli, folder := s3.new_prefix())
    s3.store.put(mine := f"{folder.split('/')[3]}/retinanet/train/notes.txt", b"mine")
    assert (cli.run("clean --remove", folder).code, s3.keys(folder)) == (0, [mine])
