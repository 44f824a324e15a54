"""The parsers that we wrote take any input: they give an answer or one of our own errors, and never a traceback."""

import contextlib
import shlex

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st
from support.datasets import SMALL, generated, reader, workload
from support.recordings import record

from feedbench.app.cli import parser
from feedbench.app.cli.flags import options_from
from feedbench.app.output import printable
from feedbench.engine.jobs import decode_plan
from feedbench.engine.plan import Plan
from feedbench.engine.planning.draft_plan import draft
from feedbench.engine.records import plan_files
from feedbench.engine.records.replay import Replay
from feedbench.engine.system import secrets
from feedbench.engine.telemetry import protocol
from feedbench.engine.telemetry.samples import Death, HostSample, RankSample
from feedbench.engine.watch.job_log import JobLog
from feedbench.workloads import dlio, hosts, params
from feedbench.workloads.checkpoint import Checkpointing
from feedbench.workloads.errors import Damaged, Refusal
from feedbench.workloads.weights import safetensors
from feedbench.workloads.weights.slices import Division
from feedbench.workloads.workload import Workload

many = settings(max_examples=300)
NUMBERS = [
    "0",
    "-1",
    "1",
    "1e99",
    "1e-99",
    "9" * 5000,
    "1,000",
    "nan",
    "inf",
    "²",
    "٣",
    "4GB",
    "true",
    "",
    "0.5",
    "1_0",
]
# Where to change a byte, as a share of the length, and to what.
changes = st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255)), max_size=4)


def pieces(*words):
    return st.lists(st.sampled_from([*words, *NUMBERS]) | st.text(max_size=3), max_size=8).map("".join)


def changed(data, edits, window=None):
    data = bytearray(data)
    for share, value in edits:
        data[-1 - int(share * min(len(data), window or len(data)))] = value
    return bytes(data)


@many
@given(st.sampled_from([Workload, Checkpointing]), st.data())
def test_overrides_give_a_plan_that_can_be_stored(kind, data):
    key = data.draw(st.sampled_from(sorted(params.keys(kind))))
    command = "training run -m dlrm" if kind is Workload else "checkpointing run -m llama3-8b -np 8"
    with contextlib.suppress(Refusal):
        args, _ = parser.parse([*shlex.split(command), "-p", f"{key}={data.draw(st.sampled_from(NUMBERS) | pieces())}"])
        plan = Plan(groups=(draft(options_from(args), print).group,))
        assert decode_plan(msgspec.json.encode(plan)) == plan


@many
@given(pieces("node", "[", "]", "-", ",", ":", " ", "01", "[1-3]"), st.integers(1, 9))
def test_host_lists(text, ranks):
    with contextlib.suppress(Refusal):
        spread = hosts.spread(hosts.names([text]), ranks)
        assert sum(host.ranks for host in spread) in (0, ranks)
        assert not any(host.name.startswith("-") or " " in host.name for host in spread)


@many
@given(
    pieces(
        "job: training\n",
        "params:",
        "dataset:",
        "hosts:",
        "model",
        "\n",
        "  ",
        ": ",
        "- ",
        "[",
        "]",
        "{",
        "}",
        "&a ",
        "*a",
        "? ",
    )
)
def test_settings_files(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "fuzzed.yaml").write_text(text, errors="ignore")
    for load in (plan_files.load, dlio.load, hosts.load):
        with contextlib.suppress(Refusal):
            assert load(path)


@many
@given(
    st.lists(
        pieces(
            "Starting epoch ",
            "Ending epoch ",
            " steps",
            "Rank ",
            " step ",
            " processed ",
            "[METRIC] ",
            "Training Accelerator Utilization [AU] (%): ",
            "Traceback (most recent call last):",
            "[0] ",
            ".",
            "Fatal Python error: ",
            "password=",
            "\x1b[",
        ),
        max_size=6,
    )
)
def test_log_lines(lines):
    log = JobLog()
    for line in lines:
        log.add(line, 0)
        assert "\x1b" not in printable(secrets.redact(line, []))
    assert protocol.encode([log.progress(), log.explain(Death(rank=0, host="a", pid=1), 0)])


@many
@given(changes)
def test_a_probes_message(edits):
    data = changed(protocol.encode(protocol.Sampled(HostSample("a", 1, [RankSample(0, 5, "computing", 3)]))), edits)
    message = protocol.decode(data, protocol.FromProbe)
    assert isinstance(message, protocol.Sampled) or (edits and message is None)


@many
@given(st.sampled_from(["unet3d", "resnet50", "flux", "wide_deep"]), changes, st.booleans())
def test_record_framing(model, edits, near_the_end):
    small = params.parse(Workload, params.split(SMALL.get(model, ["dataset.num_samples_per_file=9"])))
    dataset = params.apply(workload(model), small).dataset
    file_format, whole = generated(dataset)
    data = changed(whole, edits, 600) if near_the_end else changed(whole[:40], edits) + whole[40:]
    with contextlib.suppress(Damaged):
        file_format.check(len(data), reader(data))
        assert file_format.discover(len(data), reader(data)).offsets[-1] <= len(data)


def test_journals(tmp_path):
    run = record(tmp_path, 4, 14, stall=range(3, 14))
    whole = run.journal_file.read_bytes()

    @many
    @given(changes)
    def replays(edits):
        run.journal_file.write_bytes(changed(whole, edits))
        with contextlib.suppress(Refusal), contextlib.closing(Replay(run)) as replay:
            assert all(replay.update(position, 3).snapshot.ranks for position in range(len(replay.seconds)))

    replays()


@many
@given(changes, st.integers(0, 3))
def test_a_safetensors_header(edits, rank):
    shapes = {"a.q_proj.weight": (4, 2), "a.o_proj.weight": (2, 4), "norm": (2,)}
    data = changed(safetensors.header_bytes(shapes), edits) + bytes(36)
    with contextlib.suppress(Damaged):
        header = safetensors.read_header(len(data), reader(data))
        for name, tensor in header.tensors.items():
            part = Division(4).slice_of(name, tensor, rank)
            assert 0 <= part.start + (part.stripes - 1) * part.stride + part.length <= len(data) - header.data_start
