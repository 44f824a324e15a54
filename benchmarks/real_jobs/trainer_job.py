"""Hugging Face's Trainer under torchrun, with evaluation and checkpoints. Its bars are tqdm's."""

import os

import files
import torch
import transformers


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 64)

    def forward(self, x):
        files.in_step(int(os.environ["RANK"]))
        return {"loss": self.layer(x).mean()}


settings = transformers.TrainingArguments(
    output_dir="trainer-output",
    use_cpu=True,
    ddp_backend="gloo",
    max_steps=files.STEPS,
    per_device_train_batch_size=files.BATCH,
    per_device_eval_batch_size=files.BATCH,
    dataloader_num_workers=2,
    eval_strategy="steps",
    eval_steps=files.STEPS // 2,
    save_steps=files.STEPS // 2,
    logging_steps=50,
    report_to=[],
)
train, evaluation = (files.Files(2 * files.BATCH * steps) for steps in (files.STEPS, 20))
transformers.Trainer(Model(), settings, train_dataset=train, eval_dataset=evaluation).train()
