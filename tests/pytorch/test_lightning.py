import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from unischema_io import make_batch_reader
from unischema_io.readers.pytorch import DataLoader, IterableDataset

pytestmark = pytest.mark.filterwarnings("ignore")

EPOCHS, STEPS = 3, 4


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.trained, self.validated = [], []

    def training_step(self, batch):
        self.trained.append(batch["id"].tolist())
        return (self.weight * batch["half"]).mean()

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.validated += batch["id"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


class WithTorchsLoader(Recorder):
    def __init__(self, url, workers):
        super().__init__()
        self.dataset, self.workers = IterableDataset(make_batch_reader(url, 64)), workers

    def train_dataloader(self):
        return torch.utils.data.DataLoader(self.dataset, None, num_workers=self.workers)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["dataset"] = self.dataset.state_dict()

    def on_load_checkpoint(self, checkpoint):
        self.dataset.load_state_dict(checkpoint["dataset"])


def trainer_for(limit, saver):
    return lightning.Trainer(
        accelerator="cpu",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing=saver is not None,
        callbacks=saver,
        **limit,
    )


def fit(url, limit, validates, saver=None, checkpoint=None):
    model, trainer = Recorder(), trainer_for(limit, saver)
    with (
        DataLoader(make_batch_reader(url, 64)) as train,
        DataLoader(make_batch_reader(url, 64)) as validation,
    ):
        trainer.fit(model, train, validation if validates else None, ckpt_path=checkpoint)
    return model


@pytest.mark.parametrize("limit", [{"max_epochs": EPOCHS}, {"max_steps": EPOCHS * STEPS}], ids=str)
@pytest.mark.parametrize(
    ("when", "validates"),
    [
        ({"every_n_train_steps": 1}, False),
        ({"every_n_train_steps": 1}, True),
        ({"save_on_train_epoch_end": True}, False),
        ({"save_on_train_epoch_end": True}, True),
        ({"save_on_train_epoch_end": False}, True),
    ],
    ids=str,
)
def test_fit_resumes_from_any_checkpoint_with_the_same_batches(numbers, tmp_path, limit, when, validates):
    whole = fit(numbers, limit, validates, ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when))
    with make_batch_reader(numbers, 64, num_epochs=EPOCHS) as reader:
        assert whole.trained == [batch.id.tolist() for batch in reader]
    assert sorted(whole.validated) == sorted(list(range(250)) * EPOCHS * validates)

    for step in (2, 4, 5, 7, 8) if "every_n_train_steps" in when else (4, 8):
        resumed = fit(numbers, limit, validates, checkpoint=tmp_path / f"step={step}.ckpt")
        if "max_steps" in limit and when.get("save_on_train_epoch_end"):
            # Lightning takes the next epoch for all but finished, whatever the loader. Whole epochs follow.
            stray = 0 if validates else 1
            assert resumed.trained[:stray] == whole.trained[step:][:stray]
            assert resumed.trained[stray:][: 8 - step] == whole.trained[step + STEPS :]
        else:
            assert resumed.trained == whole.trained[step:], step


@pytest.mark.parametrize("workers", [0, 2])
def test_fit_over_torchs_loader_resumes_near_the_end_of_an_epoch(numbers, tmp_path, workers):
    def trained(saver=None, checkpoint=None):
        model = WithTorchsLoader(numbers, workers)
        trainer_for({"max_epochs": EPOCHS}, saver).fit(model, ckpt_path=checkpoint)
        return model.trained

    whole = trained(ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1))
    assert len(set(map(tuple, whole))) == EPOCHS * STEPS
    for step in (STEPS - 1, STEPS):
        assert trained(checkpoint=tmp_path / f"step={step}.ckpt") == whole[step:]
