import pytest

from feedbench.engine.watch.step_counter import StepCounter


def counted(*lines, pattern=None):
    counter = StepCounter(pattern)
    for line in lines:
        counter.add_status(line) if isinstance(line, list) else counter.add(line)
    return (found := counter.progress()) and (found.step, found.steps)


def bar(name, step, steps, unit="it/s"):
    return f"{name} {100 * step // steps:3}%|###   | {step}/{steps} [00:04<00:06, 10.00{unit}]"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["step 120/5000 loss 0.3"], (120, 5000)),
        (["Iteration       10/    5000 | consumed samples: 80"], (10, 5000)),
        (["iter 10: loss 4.2, time 31ms", "iter 20: loss 4.1, time 30ms"], (20, None)),
        (['{"loss": 1.5, "global_step": 1}', '{"loss": 1.4, "global_step": 2}'], (2, None)),
        (["Step 1,200 of 50,000"], (1200, 50000)),
        (["Epoch: [0][  20/5005]  Time 0.3", "Epoch: [1][  10/5005]  Time 0.3"], (5015, 10010)),
        (["epoch 1 step 100", "epoch 1 step 200", "epoch 2 step 300"], (300, None)),
        (["step 7/10", "step 6/10"], (7, 10)),
        ([bar("", 40, 100)], (40, 100)),
        (["train:  12%|#    | 1.20k/10.0k [00:04<00:30, 290it/s]"], (1200, 10000)),
        (["train:  40% 40/100 [00:04<00:06, 10.00it/s]"], (40, 100)),
        (["train: 37 batches [00:04,  9.10 batches/s]"], (37, None)),
        (["Epoch 0: |          | 12/? [00:01<00:00,  9.80it/s]"], (12, None)),
        (["train: 37it [00:04,  9.10it/s]"], (37, None)),
        (["Epoch 1/9  ━━━━━━╸━━━━━━━━━ 30/80 0:00:03 • 0:00:05 9.71it/s v_num: 0"], (30, 80)),
        ([[bar("Epoch 0:", 70, 80)], [bar("Epoch 3:", 5, 80)]], (245, 320)),
        ([[bar("", 50, 100), bar("", 3, 20)], bar("", 20, 20)], (50, 100)),
        ([bar("", 9, 9), bar("", 2, 500)], (2, 500)),
    ],
)
def test_steps_are_read_from_bars_and_lines(lines, expected):
    assert counted(*lines) == expected


@pytest.mark.parametrize(
    "lines",
    [
        ["max_step=100 save_steps=10 batch 512 lr_step: 30"],
        ["step: 30", "step: 30"],
        ["step=0.1", "step=0.2"],
        ["validation step 3/20"],
        [
            bar("Validation DataLoader 0:", 3, 20),
            bar("Loading checkpoint shards:", 1, 4),
            bar("Map:", 5, 9, " examples/s"),
        ],
        ["model.safetensors:  45%|####   | 1.2G/2.6G [00:04<00:05, 280MB/s]"],
    ],
)
def test_other_counts_are_not_taken_for_steps(lines):
    assert counted(*lines) is None


def test_the_users_pattern_is_the_only_source():
    assert counted("step 5/10", "tick <7 of 9>", pattern=r"<(?P<step>\d+) of (?P<steps>\d+)>") == (7, 9)
    assert counted("tick <x>", pattern=r"<(?P<step>.*)>") is None
