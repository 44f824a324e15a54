"""Lightning with its own launcher, two ranks, validation and a checkpoint. Its bar is Rich's."""

import files
import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 64)

    def training_step(self, batch):
        files.in_step(self.global_rank)
        return self.layer(batch["x"]).mean()

    def validation_step(self, batch):
        files.compute(0.1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-6)


def loader(steps):
    return torch.utils.data.DataLoader(files.Files(2 * files.BATCH * steps), files.BATCH, num_workers=2)


trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, logger=False)
trainer.fit(Model(), loader(files.STEPS // 2), loader(20))
