"""Without a GPU, tensors with no data show whether everything that meets is on one device."""

import contextlib
import dataclasses

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import nas
from nas.searching.request import Request
from nas.sizing.limits import Limits
from tests.nas.conftest import EVERY_KIND
from tuner.runner.workers.aside import in_own_process


class OneDevice(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        devices = {each.device for each in tree_leaves((args, kwargs)) if torch.is_tensor(each) and each.dim()}
        assert len(devices) <= 1, function
        if function is torch.ops.aten._local_scalar_dense.default:  # Adam reads its count of steps
            return 1.0
        return function(*args, **kwargs or {})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("text", [EVERY_KIND, "ip, bins 8, relu 96, relu 96, linear, op"])
def test_a_training_step_stays_on_its_device(text, stripes, table, monkeypatch):
    network = nas.Architecture.from_text(text)
    data = nas.load_data(stripes if network.family == "cnn" else table)
    recipe = dataclasses.replace(nas.Recipe.plain(data), flip=True, cutout=3, dropout=0.1, shift=1)
    trainer = nas.Trainer(network, data, recipe=recipe, device="meta")
    monkeypatch.setattr(trainer, "_autocast", contextlib.nullcontext)
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    with OneDevice():
        trainer.optimizer.step(loss := trainer._loss(next(trainer._batches(0, lambda: True)), None), 0.1, 0.1)
        outputs = trainer.model.outputs_for(torch.from_numpy(data.validation.x))
        with pytest.raises(AssertionError):
            trainer.model.network(torch.zeros(1, *data.schema.input_shape))
    assert loss.is_meta and outputs.is_meta


def test_an_exported_program_can_be_moved(stripes, tmp_path):
    model = nas.Model(nas.Architecture.from_text(EVERY_KIND), nas.load_data(stripes).schema, mirrored=True)
    model.export(tmp_path / "model.pt2")
    program = torch.export.load(tmp_path / "model.pt2")
    assert not any("device" in node.kwargs for node in program.graph.nodes)


def test_planning_can_be_done_in_a_process_of_its_own(stripes):
    request = Request.of(nas.load_data(stripes), Limits())
    assert in_own_process(lambda: (int(request.data.train.x.sum()), torch.get_num_threads()), 1) == (
        request.data.train.x.sum(),
        1,
    )
    with pytest.raises(ValueError, match="max_flops"):
        in_own_process(lambda: Limits(flops=-1), 1)
