import pytest

from feedbench.engine.options.saved_plan import SavedPlan
from feedbench.engine.records import plan_files
from feedbench.workloads.errors import Refusal

PLAN = SavedPlan("training", {"model": "unet3d", "ranks": "8", "data-dir": "/mnt/a b: #[é]"}, {"train.epochs": "1"})


def test_flags_override_a_plan(cli, tmp_path):
    plan_files.save(PLAN, tmp_path / "p.yaml")
    assert plan_files.load(tmp_path / "p.yaml") == PLAN
    plan = cli.run("training configview -na 4 -p train.epochs=2 --plan", tmp_path / "p.yaml").result["plan"]
    assert (plan["ranks"], plan["workload"]["train"]["epochs"], plan["folder"]) == (4, 2, "/mnt/a b: #[é]/unet3d")


def test_saving_replaces_a_plan_but_nothing_else(tmp_path):
    for _ in range(2):
        plan_files.save(PLAN, tmp_path / "p.yaml")
    (other := tmp_path / "other.yaml").write_text("mine: 1")
    with pytest.raises(Refusal, match="not a plan of ours"):
        plan_files.save(PLAN, other)
    assert other.read_text() == "mine: 1"


def test_a_runs_plan_keeps_how_it_was_launched_and_what_was_skipped(cli, data):
    flags = "--launcher mpich --instance-credentials --skip-check memory --no-drop-caches --closed -aip -sn lab"
    first = cli.run(f"training run -m retinanet {flags} -p train.epochs=1 train.total_training_steps=2 -dd", data)
    # With no --launcher, this would choose srun.
    cli.env["SLURM_JOB_ID"] = "1"
    plan = cli.run("training run --dry-run --plan", first.run_dir / "plan.json").result["plan"]
    assert (plan["launching"]["kind"], plan["instance_credentials"], plan["system_name"]) == ("mpich", True, "lab")
    assert (plan["skipped_checks"], plan["drop_caches"]) == (["memory"], False)
