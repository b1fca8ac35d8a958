"""A CRF in ONNX Runtime."""

import io
import math

import onnx
import onnxruntime
import pytest
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import gspen
from tests.layers.tool_cases import BATCH, LENGTH, Calls, batch, layer, partly_unknown
from tests.problems import assert_close

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
    pytest.mark.filterwarnings("ignore:.*The axis name"),
]
needs_scan = pytest.mark.skipif(torch.__version__ < "2.9", reason="the exporter has no Scan")

NAMES = ["emissions", "tags", "mask"]
SHAPES = [{0: BATCH, 1: LENGTH}] * 3


def best_tags(crf, emissions, known, mask):
    return (crf.best_tags(emissions, mask, known=known),)


def both(crf, emissions, known, mask):
    return crf.best_tags(emissions, mask), crf.marginals(emissions, mask, known=known)


def inputs(*sizes, seed=0):
    emissions, tags, mask = batch(*sizes, seed=seed)
    return emissions.float(), partly_unknown(tags), mask.long()


def in_runtime(model):
    onnx.checker.check_model(model, full_check=True)
    assert {opset.domain for opset in model.opset_import} == {""}
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def run(*tensors):
        feed = {name: tensor.numpy() for name, tensor in zip(NAMES, tensors, strict=True)}
        return tuple(map(torch.from_numpy, session.run(None, feed)))

    return run


@pytest.fixture(scope="module")
def any_length():
    """A layer with whole numbers for scores, so that paths tie, and its exported `best_tags`."""
    crf = layer().float()
    crf.load_state_dict({name: table.round() for name, table in crf.state_dict().items()})
    program = torch.onnx.export(
        Calls(crf, best_tags), inputs(), dynamic_shapes=SHAPES, verbose=False
    )
    return crf, in_runtime(program.model_proto)


@needs_scan
@pytest.mark.parametrize("sizes", [(1, 1), (3, 4), (40, 7), (5, 3000)])
@pytest.mark.parametrize("scores", [torch.round, torch.zeros_like, lambda x: 30 * x + 1000])
def test_best_tags_are_decode_s_at_any_size(any_length, sizes, scores):
    crf, run = any_length
    emissions, known, mask = inputs(*sizes, seed=1)
    emissions = scores(emissions)
    for given in (known, None):
        (tags,) = run(emissions, torch.full_like(known, -100) if given is None else given, mask)
        assert torch.equal(tags == -100, mask == 0)
        assert [row[row >= 0].tolist() for row in tags] == crf.decode(emissions, mask, known=given)


@needs_scan
@pytest.mark.parametrize("sizes", [(2, 0), (0, 3)])
def test_nothing_to_tag_gives_no_tags(any_length, sizes):
    flags = torch.zeros(sizes, dtype=torch.long)
    assert any_length[1](torch.zeros(*sizes, 5), flags, flags)[0].shape == sizes


@needs_scan
@pytest.mark.parametrize(
    ("argument", "value"), [(0, math.nan), (0, math.inf), (0, -math.inf), (1, 5), (1, 2), (2, 2)]
)
def test_what_the_layer_refuses_fails_the_run(any_length, argument, value):
    (crf, run), spoiled = any_length, inputs()
    spoiled[argument][0, 0] = value
    with pytest.raises(gspen.InputError):
        best_tags(crf, *spoiled)
    with pytest.raises((Fail, InvalidArgument), match="out of data bounds"):
        run(*spoiled)


@needs_scan
def test_an_exported_program_goes_on_to_onnx():
    model = Calls(layer(batch_first=False).float(), both)
    program = torch.export.export(model, inputs(3, 4, False), dynamic_shapes=SHAPES)
    run = in_runtime(torch.onnx.export(program, verbose=False).model_proto)
    assert_close(run(*inputs(6, 9, False)), model(*inputs(6, 9, False)), 1e-5)


def by_torchscript(model):
    axes = {name: {0: "batch", 1: "length"} for name in NAMES}
    file = io.BytesIO()
    torch.onnx.export(model, inputs(), file, dynamo=False, input_names=NAMES, dynamic_axes=axes)
    return in_runtime(onnx.load_from_string(file.getvalue()))


def test_the_torchscript_exporter_takes_any_batch_of_one_length():
    run = by_torchscript(model := Calls(layer().float(), both))
    assert_close(run(*inputs(6, 4, seed=1)), model(*inputs(6, 4, seed=1)), 1e-5)
    with pytest.raises((Fail, InvalidArgument), match="Split"):
        run(*inputs(6, 8))


def test_the_likelihood_says_that_it_does_not_export():
    with pytest.raises(RuntimeError, match="export best_tags or marginals"):
        by_torchscript(Calls(layer(), gspen.CRF.forward))
