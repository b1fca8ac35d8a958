"""The CRF inside other people's machinery."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from torch import nn

from gspen import CRF, energies
from gspen.oracles import threads as spreading
from tests.problems import assert_close, gradients

BIO = ["O", "B-PER", "I-PER"]
with_and_without_energy = pytest.mark.parametrize("with_energy", [False, True])


def new_crf(with_energy):
    energy = energies.Convolutional(3, hidden=8) if with_energy else None
    return CRF(3, batch_first=True, tag_names=BIO, scheme="BIO", energy=energy)


class Tagger(nn.Module):
    def __init__(self, with_energy):
        super().__init__()
        torch.manual_seed(0)
        self.linear, self.crf = nn.Linear(5, 3), new_crf(with_energy)
        if with_energy:
            nn.init.normal_(self.crf.energy.output, std=0.1)

    def forward(self, inputs, tags):
        emissions = self.linear(inputs).tanh()
        return -self.crf(emissions, tags), self.crf.decode(emissions)


def data(size=4, length=7, seed=0):
    random = torch.Generator().manual_seed(seed)
    inputs = torch.randn(size, length, 5, generator=random)
    return inputs, torch.randint(2, (size, length), generator=random)


def step(model, *batch):
    loss, decoded = model(*batch)
    return loss, gradients(loss, model.parameters()), decoded


@with_and_without_energy
def test_autocast_changes_only_the_emissions(with_energy):
    model, (inputs, tags) = Tagger(with_energy), data()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        emissions = model.linear(inputs)
        inside = model.crf(emissions, tags), model.crf.marginals(emissions)
    assert emissions.dtype == torch.bfloat16
    assert_close(inside, (model.crf(emissions, tags), model.crf.marginals(emissions)), 0)
    assert gradients(inside[0], [model.linear.weight])[0].any()


@with_and_without_energy
def test_a_compiled_model_gives_the_same(with_energy):
    model = Tagger(with_energy)
    compiled = torch.compile(model, backend="aot_eager")
    for length in (7, 4):
        assert_close(step(compiled, *data(length=length)), step(model, *data(length=length)), 1e-5)


class Decoded(torch.utils.data.Dataset):
    def __init__(self, crf):
        self.crf = crf

    def __len__(self):
        return 2

    def __getitem__(self, seed):
        torch.set_num_threads(2)
        return self.crf.decode(data(64, 6000, seed)[0][..., :3])[-1]


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_it_decodes_in_loader_workers_after_the_parent_used_threads(start, threads):
    dataset = Decoded(new_crf(False))
    expected = list(map(dataset.__getitem__, range(2)))
    loader = torch.utils.data.DataLoader(
        dataset, batch_size=None, num_workers=1, multiprocessing_context=start, timeout=120
    )
    assert list(loader) == expected


@with_and_without_energy
def test_python_threads_can_share_one_layer(with_energy):
    model, batches = Tagger(with_energy), [data(seed=seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda batch: step(model, *batch), batches))
    assert_close(actual, [step(model, *batch) for batch in batches], 0)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_it_follows_the_number_of_threads_and_leaves_it(threads, monkeypatch):
    team, uses, results = spreading._openmp(), [], []
    monkeypatch.setattr(spreading, "_openmp", lambda: uses.append(1) or team)
    for count in (1, 2):
        threads(count)
        results.append(step(Tagger(False).double(), data(64, 6000)[0].double(), data(64, 6000)[1]))
        assert bool(uses) == (count == 2)
        assert torch.get_num_threads() == count
    assert_close(results[0][:2], results[1][:2])
    assert results[0][2] == results[1][2]


class BertTagger(transformers.BertPreTrainedModel):
    def __init__(self, config, with_energy):
        super().__init__(config)
        self.bert = transformers.BertModel(config, add_pooling_layer=False)
        self.classifier, self.crf = nn.Linear(config.hidden_size, 3), new_crf(with_energy)
        self.post_init()

    def _init_weights(self, module):
        super()._init_weights(module)
        if isinstance(module, CRF | energies.Convolutional):
            module.reset_parameters()

    def forward(self, input_ids, attention_mask, labels):
        emissions = self.classifier(self.bert(input_ids, attention_mask).last_hidden_state)
        first_pieces = labels != -100
        loss = -self.crf(emissions, labels, first_pieces, reduction="token_mean")
        return loss, self.crf.decode(emissions, first_pieces)


IDS = torch.tensor([[1, 5, 6, 7, 2], [1, 8, 2, 0, 0]])
SENTENCES = IDS, IDS > 0, torch.tensor([[-100, 1, -100, 2, -100], [-100, 0, -100, -100, -100]])


@pytest.fixture
def base(tmp_path):
    """A base checkpoint. While this is in use, uninitialised memory reads as NaN."""
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=10, num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path / "base")
    torch.use_deterministic_algorithms(True)
    yield tmp_path / "base"
    torch.use_deterministic_algorithms(False)


def trained(base, with_energy):
    model = BertTagger.from_pretrained(base, with_energy)
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(20):
        optimizer.zero_grad()
        model(*SENTENCES)[0].backward()
        optimizer.step()
    model.save_pretrained(base / "trained")
    return model


@with_and_without_energy
def test_from_pretrained_starts_from_a_base_and_restores_a_trained_model(base, with_energy):
    model = trained(base, with_energy)
    loaded = BertTagger.from_pretrained(base / "trained", with_energy)
    assert_close(loaded.state_dict(), model.state_dict(), 0)
    assert_close(loaded(*SENTENCES), model(*SENTENCES), 1e-6)
    assert loaded(*SENTENCES)[1] == [[1, 2], [0]]
    assert loaded.crf.decode(torch.tensor([[[1.0, 0, 99]]])) != [[2]]


def test_from_pretrained_adds_a_fresh_energy_to_a_trained_crf(base):
    model = trained(base, False)
    loaded = BertTagger.from_pretrained(base / "trained", True)
    assert_close(loaded.crf.transitions, model.crf.transitions, 0)
    assert_close(loaded(*SENTENCES), model(*SENTENCES), 1e-5)
