import pytest
import torch

from unischema_io import make_batch_reader, write_dataset


@pytest.mark.parametrize("batch_size", [None, 2])
def test_torchs_own_loader_is_told_how_to_take_a_reader(tmp_path, batch_size):
    write_dataset({"id": [1, 2, 3]}, tmp_path)
    with pytest.raises(TypeError, match="IterableDataset"):
        list(torch.utils.data.DataLoader(make_batch_reader(tmp_path), batch_size))
