"""Under torch.compile, torch.export and torch.jit.trace: the eager answer, or the cause."""

import io
import math
import pickle
import subprocess
import sys

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import gspen
from gspen.layers import crf as crf_module
from tests.layers.tool_cases import (
    BATCH,
    LENGTH,
    Calls,
    assert_same_with_gradients,
    batch,
    every_call,
    layer,
)
from tests.problems import assert_close, gradients

pytestmark = [
    pytest.mark.filterwarnings("ignore:`torch.jit.:DeprecationWarning"),
    pytest.mark.filterwarnings("error::torch.jit.TracerWarning"),
]


@pytest.fixture(autouse=True)
def _new_compiler():
    torch.compiler.reset()


def compiled(model, inputs):
    program = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    program(*inputs)
    return program


def exported(model, inputs, strict=False):
    shapes = [{0: BATCH, 1: LENGTH}] * 3
    program = torch.export.export(model, inputs, dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    return torch.export.load(file).module()


def exported_strictly(model, inputs):
    return exported(model, inputs, strict=True)


def traced(model, inputs):
    torch.jit.save(torch.jit.trace(model, inputs), file := io.BytesIO())
    file.seek(0)
    return torch.jit.load(file)


each_tool = pytest.mark.parametrize("record", [compiled, exported, traced])


@pytest.mark.parametrize(
    ("record", "options"),
    [
        (compiled, {"batch_first": False}),
        (exported, {"batch_first": False, "loss": "marginal"}),
        (exported_strictly, {"margin": 0.5}),
        (traced, {}),
    ],
)
def test_a_recorded_crf_is_right_on_new_inputs_and_parameters(record, options):
    model = Calls(crf := layer(**options), every_call)
    emissions, *others = batch(3, 4, crf.batch_first)
    program = record(model, (emissions.requires_grad_(), *others))
    with torch.no_grad():
        for parameter in {*model.parameters(), *program.parameters()}:
            parameter.mul_(-2)
    assert_same_with_gradients(program, model, *batch(6, 9, crf.batch_first, seed=1))


@each_tool
def test_a_recorded_crf_names_bad_input_when_it_is_run(record):
    def loss(crf, emissions, tags, mask):
        return crf(emissions, tags, mask, weights=emissions.select(1, 1).amax(1).exp())

    tags = torch.zeros(2, 3, dtype=torch.long)
    inputs = torch.zeros(2, 3, 5), tags, tags + 1
    program = record(Calls(layer(), loss), inputs)
    for argument, place, value, message in [
        (0, (1, 2, 3), math.nan, r"emissions\[1, 2, 3\] is NaN"),
        (0, (1, 1, 0), 1000, r"weights\[1\] is inf"),
        (1, (1, 2), 5, r"tags\[1, 2\] is 5"),
        (1, (1, 2), 3, "'E-X', which cannot follow 'O' in scheme BIOES"),
        (2, (1, 2), 2, r"mask\[1, 2\] is 2"),
    ]:
        spoiled = [tensor.clone() for tensor in inputs]
        spoiled[argument][place] = value
        with pytest.raises(RuntimeError if record is traced else gspen.InputError, match=message):
            program(*spoiled)


def test_a_compiled_crf_names_a_wrong_shape():
    emissions, tags, mask = batch()
    with pytest.raises(gspen.InputError, match=r"shape \[batch, length, 5\]; got \[3, 4, 4\]"):
        compiled(layer(), (emissions[..., :4], tags, mask))


def test_a_compiled_crf_takes_half_precision_and_lists():
    crf, (emissions, tags, mask) = layer().float(), batch()
    emissions = emissions.bfloat16().requires_grad_()
    results = []
    for module in (torch.compile(crf, backend="aot_eager", fullgraph=True), crf):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            value = module(emissions, tags, mask.tolist(), weights=[2, 0.5, 1])
        results.append((value, gradients(value, [emissions, *crf.parameters()])))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("record", [exported, traced])
def test_a_saved_program_has_second_and_forward_derivatives(record):
    model, (emissions, *others) = Calls(layer(), gspen.CRF.forward), batch()
    program = record(model, (emissions, *others))
    expected = torch.autograd.functional.hessian(lambda x: model(x, *others), emissions)
    assert_close(
        torch.autograd.functional.hessian(lambda x: program(x, *others), emissions), expected
    )

    direction = torch.rand_like(emissions)
    slope = (
        gradients(model(emissions.requires_grad_(), *others), [emissions])[0] * direction
    ).sum()
    with torch.autograd.forward_ad.dual_level():
        value = program(torch.autograd.forward_ad.make_dual(emissions, direction), *others)
        assert_close(torch.autograd.forward_ad.unpack_dual(value).tangent, slope)


def test_make_fx_keeps_no_answer_as_a_constant():
    model = Calls(layer(), lambda crf, emissions, tags, mask: crf.best_tags(emissions, mask))
    assert torch.equal(make_fx(model)(*batch())(*batch(seed=1)), model(*batch(seed=1)))


@pytest.mark.parametrize("output", ["mean", "marginals"])
def test_the_operator_passes_torch_s_own_checks(output):
    crf, (emissions, tags, mask) = layer(), batch()
    inputs = *crf._tables(), emissions.nan_to_num(0, 0, 0).requires_grad_(), mask, tags, None, None
    checks = "test_schema", "test_autograd_registration", "test_faketensor"
    operator = torch.ops.gspen.crf_forward.default
    report = torch.library.opcheck(
        operator, (output, crf._options, True, *inputs), test_utils=checks
    )
    assert set(report.values()) == {"SUCCESS"}


def test_eager_calls_take_no_operator(monkeypatch):
    monkeypatch.setattr(crf_module, "call_crf", None)
    assert every_call(layer(), *batch())[0] < 0


def test_a_crf_that_was_pickled_without_its_options_can_be_recorded():
    del (crf := layer())._options
    program = traced(pickle.loads(pickle.dumps(crf)), batch())
    assert_close(program(*batch(seed=1)), crf(*batch(seed=1)))


def test_importing_gspen_before_torch_is_enough_to_load_a_program(tmp_path):
    model = Calls(layer(), lambda crf, emissions, tags, mask: crf.best_tags(emissions, mask))
    torch.export.save(torch.export.export(model, batch()), tmp_path / "program.pt2")
    torch.save(batch(seed=1), tmp_path / "batch.pt")
    script = """
import sys, gspen
assert "torch" not in sys.modules
import torch
assert not {"torch._dynamo", "numba"} & set(sys.modules)
print(torch.export.load("program.pt2").module()(*torch.load("batch.pt")).tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.strip() == str(model(*batch(seed=1)).tolist())


CHAIN = gspen.Graph.chain(4)
OUTSIDE_GRAPHS = {
    "CRF.decode": lambda crf, x, tags, mask: crf.decode(x, mask),
    "CRF.topk": lambda crf, x, tags, mask: crf.topk(x, 2, mask),
    "CRF.sample": lambda crf, x, tags, mask: crf.sample(x, 2, mask),
    "CRF with an energy": lambda crf, x, tags, mask: crf(x, tags, mask),
    "gspen.infer": lambda crf, x, tags, mask: gspen.infer(CHAIN, x, mask=mask).unary,
    "GSPEN": lambda head, x, tags, mask: head.loss(x, None, tags, mask),
}


@each_tool
@pytest.mark.parametrize("name", OUTSIDE_GRAPHS)
def test_what_cannot_be_recorded_says_why(record, name):
    if record is compiled and torch.__version__ < "2.7":
        pytest.skip("a graph break carries no message before torch 2.7")
    energy = gspen.energies.Pooled(5) if "energy" in name else None
    module = gspen.GSPEN(CHAIN) if name == "GSPEN" else layer(energy=energy)
    with pytest.raises(RuntimeError, match=f"{name}.* runs outside torch's graphs"):
        record(Calls(module, OUTSIDE_GRAPHS[name]), batch())


def test_inference_is_a_graph_break_for_plain_compile():
    def predict(head, emissions, tags, mask):
        result = head(2 * emissions, None, mask)
        return result.unary + 1, result.labels, result.score, head.loss(emissions, None, tags, mask)

    model = Calls(gspen.GSPEN(CHAIN), predict)
    assert_same_with_gradients(torch.compile(model, backend="aot_eager"), model, *batch())
