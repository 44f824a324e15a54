"""`modelload datagen` as a load."""

from typing import Annotated

from feedbench.engine.jobs.load import PROCESSES, RUNNING, Draft, JobCommand, Load
from feedbench.engine.jobs.modelgen.group import ModelGenGroup
from feedbench.engine.launch.placement import Placement
from feedbench.engine.options import values
from feedbench.engine.options.option import Option
from feedbench.engine.options.run_options import Notify, RunOptions, Words
from feedbench.engine.storage import URLS
from feedbench.engine.storage.target import Target
from feedbench.workloads import params
from feedbench.workloads.errors import Refusal
from feedbench.workloads.weights.llama import MODELS, Llama


class ModelOptions(RunOptions, frozen=True, kw_only=True):
    model_dir: Annotated[
        str | None,
        Option("workload", f"the model's own folder: a path, or {URLS}", values.location, metavar="DIR"),
    ] = None


class ModelGenOptions(ModelOptions, frozen=True, kw_only=True):
    params: Annotated[
        Words,
        Option(
            "workload",
            "change the model, such as model.num_layers=2",
            shape="pairs",
            aliases=("--param", "-p"),
            metavar="KEY=VALUE",
            saved=False,
        ),
    ] = ()


class ModelGen(Load[ModelGenOptions, ModelGenGroup]):
    name, options_type, folder_option = "modelgen", ModelGenOptions, "model-dir"
    repeats = False
    commands = (JobCommand("modelload", "datagen", "write a model's weights as safetensors files", PROCESSES, RUNNING),)

    def models(self) -> list[str]:
        return list(MODELS)

    def draft(self, options: ModelGenOptions, default_ranks: int, notify: Notify) -> Draft:
        if options.model not in MODELS:
            raise Refusal(f"Name the model with --model: {', '.join(MODELS)}.")
        group = ModelGenGroup(
            model=options.model,
            workload=params.apply(MODELS[options.model], params.parse(Llama, params.split(options.params))),
            target=Target(folder=options.model_dir or "MODEL_DIR", direct=options.o_direct),
            placement=Placement(ranks=options.ranks or default_ranks),
        )
        return Draft(group, [], has_folder=bool(options.model_dir))


LOAD = ModelGen()
