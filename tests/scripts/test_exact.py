"""Ordinary torch code under `exact`: the meaning of stock torch, and the bits of `call`."""

import copy
import functools
import gc
import io
import pickle
import signal
import threading

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import spectralmc as smc
from interpreters.lazy import memories, tape

REFERENCE = smc.Reference()


def grid(*shape):
    """Small multiples of 1/8, on which sums and products are exact in any order."""
    count = int(np.prod(shape))
    return torch.tensor([(n * 7 % 19 - 9) / 8 for n in range(count)]).reshape(shape)


def pending(*shape):
    return grid(*shape) * 2


def as_bytes(tensors):
    return [(x.dtype, x.shape, x.detach().resolve_conj().numpy().tobytes()) for x in tensors]


def watched(effects, device=REFERENCE):
    def watching(perform):
        return lambda effect: (effects.append(effect), perform(effect))[1]

    return smc.Session(device, wrappers=[watching])


def graphs_in(effects):
    return [each.graph for each in effects if isinstance(each, smc.Infer | smc.TrainStep)]


def writes_through_views():
    x = pending(4, 6)
    row, turned = x[1], x.t()
    turned[2:4].mul_(3)
    x[:, ::2] += row[:3] * 2
    x.view(2, 12)[1, 3:9].zero_()
    x.diagonal().fill_(5)
    x.as_strided((2, 2), (2, 3), 1).neg_()
    return x, row, turned


def two_writes_to_one_buffer():
    found = pending(2, 4)
    torch.aminmax(pending(3, 4) + 1, dim=0, out=(found[0], found[1]))
    statistics, x = pending(3, 2), torch.tensor([[1.0, 8.0], [3.0, 4.0]])
    functional.batch_norm(x, statistics[0], statistics[2], training=True, momentum=0.5)
    return found, statistics


def large_arrays_that_change():
    array = np.ones(1 << 18, np.float32)
    shared = torch.from_numpy(array)
    before = shared * 2
    array += 1
    return before, shared * 2


def layouts():
    x = pending(2, 3, 4, 5).contiguous(memory_format=torch.channels_last) + 1
    y = x.permute(0, 2, 3, 1).view(-1)
    y[3:] -= 1
    gaps = torch.empty_strided((2, 2), (5, 2)).fill_(0.5) * 3
    return x, y, pending(1, 3).expand(4, 3) * 2, gaps, pending(3, 4).t_().unsqueeze_(0) + 1


def other_types_in_one_memory():
    x = pending(2, 4)
    bits = x.view(torch.int32) >> 20
    x.view(torch.uint8)[0, 3] += 1
    z = torch.view_as_complex(pending(3, 2))
    z.imag.mul_(2)
    return x * 2, bits, z * z.conj(), z.conj().imag + 1, z.conj().clone()


def from_real_to_complex():
    return torch.fft.rfft(pending(2)), torch.complex(pending(2), pending(2))


def out_arguments():
    out, larger = torch.empty(0), pending(2)
    torch.add(pending(3), 1, out=out)
    larger.resize_(4)[2:] = 1
    return out, larger, *torch.max(pending(3, 2), 0, out=(torch.empty(0), torch.empty(0).long()))


def shapes_from_data():
    x = pending(4, 5)
    chosen = x[x > 0]
    x[x < -1] = pending(int((x < -1).sum()))
    x[x > 2] = 0
    labels = (x * 2).long().abs()
    return (
        *(chosen, x, x.nonzero(), x.masked_select(x > 1), *torch.where(x > 0)),
        *x.unique(return_inverse=True, return_counts=True),
        *(labels % 2).unique(dim=1, return_inverse=True, return_counts=True),
        *(labels[0].bincount(), labels[0].bincount(x[0]), x.repeat_interleave(labels[:, 0], 0)),
        torch.tensor([torch.equal(x, x + 0), torch.allclose(x, x + 1), 0.5 in x]),
    )


def numpy_shares_memory():
    array = np.ones(4, np.float32)
    shared = torch.from_numpy(array)
    before = shared * 2
    array[0] = 7
    shared.mul_(pending(4))
    seen = torch.tensor(array.tolist())
    x = pending(4)
    view = x.numpy()
    doubled = x * 2
    view[1] = 9
    x[2:] += 1
    return before, seen, shared, doubled, x * 2, torch.tensor(view.tolist())


def copies_and_files():
    x, file = pending(3, 2), io.BytesIO()
    torch.save({"x": x * 2, "row": x[1]}, file)
    x += 1
    loaded = torch.load(io.BytesIO(file.getvalue()))
    stored = safetensors.torch.load(safetensors.torch.save({"x": x * 4}))
    lent = torch.from_dlpack(y := x * 8)
    y += 1
    copies = copy.deepcopy(x * 3), pickle.loads(pickle.dumps(x * 5))
    return *loaded.values(), stored["x"], *copies, lent * 2, torch.tensor(np.asarray(x * 6))


def cpp_that_reads_memory():
    x = pending(6)
    listed = torch.tensor([x.sum(), x.max() * 2]), torch.Tensor([x.min(), x[1] * 2])
    return *listed, *x.tensor_split((x[:2].abs() * 2).long()), (x * 2).apply_(lambda v: v + 1)


def rows_of_a_large_buffer():
    buffer, total = torch.zeros(2048, 512), 0
    for step in range(5):
        buffer[step] = pending(512) + step
        total = total + buffer[step // 2]
        total.sum().item()
    return buffer[:6].clone(), total


def slices_that_move():
    data, out = pending(12, 3), pending(12, 3)
    for step in range(6):
        out[2 * step : 2 * step + 2, 1:] = data[step : step + 2, :2] * 2
        out.sum().item()
    return (out,)


def autograd_features():
    x = pending(3).requires_grad_()
    x.register_hook(lambda gradient: gradient * 2)
    (slope,) = torch.autograd.grad((x * x * x).sum(), x, create_graph=True)
    slope.sum().backward()
    with torch.inference_mode():
        inferred = functional.linear(pending(2, 3), pending(4, 3)).reshape(-1).contiguous()
    return (
        slope,
        x.grad,
        inferred,
        torch.vmap(torch.func.grad(lambda v: (v * v).sum()))(pending(2, 3)),
    )


def other_threads():
    x, found = pending(3), []
    thread = threading.Thread(target=lambda: found.append(x * x))
    thread.start()
    thread.join()
    return (found[0] + 1,)


PROGRAMS = [
    writes_through_views,
    two_writes_to_one_buffer,
    large_arrays_that_change,
    layouts,
    other_types_in_one_memory,
    from_real_to_complex,
    out_arguments,
    shapes_from_data,
    numpy_shares_memory,
    copies_and_files,
    cpp_that_reads_memory,
    rows_of_a_large_buffer,
    slices_that_move,
    autograd_features,
    other_threads,
]


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("longest", [1, tape.MOST_STEPS])
def test_it_means_what_stock_torch_means(program, longest, monkeypatch):
    monkeypatch.setattr(tape, "MOST_STEPS", longest)
    with smc.exact(REFERENCE):
        actual = program()
    assert as_bytes(actual) == as_bytes(program())


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Sequential(nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.Dropout(0.2))
        self.recurrence = nn.GRU(4, 4, batch_first=True)
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.3, batch_first=True)

    def forward(self, x):
        hidden = self.recurrence(self.convolution(x).transpose(1, 2))[0]
        return (self.attention(hidden) ** 3 * 0.37).mean()


def test_it_has_the_bits_of_call():
    def gradients(x):
        model = Mixed()
        loss = model(x)
        return loss, *torch.autograd.grad(loss, list(model.parameters()))

    expected = smc.unwrap(smc.run(smc.call(gradients, grid(2, 3, 4), seed=4), REFERENCE))
    with smc.exact(REFERENCE, seed=4):
        actual = gradients(grid(2, 3, 4))
    assert as_bytes(actual) == as_bytes(expected)


def train(steps, make=torch.optim.AdamW, look=lambda _: None, **options):
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Dropout(0.1), nn.Linear(4, 1))
    optimiser = make(model.parameters(), lr=0.03, **options)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.999)
    data, losses = torch.randn(16, 3), []
    for step in range(steps):
        loss = model(data[step % 8 :][:2]).square().mean()
        look(loss)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        losses.append(loss.detach())
    return [*model.parameters(), *losses]


def test_no_bit_depends_on_the_device_or_on_where_the_tape_is_cut(device, monkeypatch):
    def outcome(device, **options):
        with smc.exact(device, seed=1):
            trained = train(3, **options)
        return as_bytes(trained)

    expected = outcome(device)
    assert outcome(REFERENCE, look=print) == expected
    monkeypatch.setattr(tape, "MOST_STEPS", 1)
    assert outcome(REFERENCE) == expected


def test_a_repeated_step_finds_its_graphs_and_memory_stays_flat():
    effects = []
    with watched(effects) as session, smc.exact(session, seed=1):
        kept = train(40, torch.optim.SGD)
        graphs = graphs_in(effects)
        effects.clear()
        gc.collect()
        blocks = len(session._open.held())
    assert len(graphs) == 80
    assert set(graphs[10:]) <= set(graphs[:10])
    assert blocks <= 8 < len(kept)


def test_a_loop_that_never_reads_is_cut_into_equal_graphs():
    effects = []
    with smc.exact(watched(effects)):
        x = pending(2)
        for _ in range(400):
            x = -(x + 3) * 1
    assert x.tolist() == pending(2).tolist()
    assert 3 <= len(graphs_in(effects)) <= 12
    assert len(set(graphs_in(effects))) <= 4


OPTIMISERS = "Adadelta Adafactor Adagrad Adam AdamW Adamax ASGD NAdam RAdam RMSprop Rprop SGD LBFGS"


def fitted(name, **options):
    weight = nn.Parameter(grid(2, 3))
    optimiser = getattr(torch.optim, name)([weight], lr=0.01, **options)

    def closure():
        optimiser.zero_grad()
        (loss := (weight * grid(2, 3) - 1).square().sum()).backward()
        nn.utils.clip_grad_norm_([weight], 2.0)
        return loss

    for _ in range(2):
        optimiser.step(closure)
    return weight


@pytest.mark.parametrize("name", OPTIMISERS.split())
def test_each_optimiser_agrees_with_stock(name):
    options = {"max_iter": 2} if name == "LBFGS" else {}
    with smc.exact(REFERENCE):
        actual = fitted(name, **options)
    torch.testing.assert_close(actual, fitted(name, **options))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adam", {"amsgrad": True}),
        ("AdamW", {"maximize": True}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adagrad", {"lr_decay": 0.1}),
    ],
)
def test_fused_and_foreach_updates_have_the_plain_ones_bits(name, options):
    with smc.exact(REFERENCE):
        ways = {}, {"fused": True}, {"foreach": True}
        plain, fused, foreach = (fitted(name, weight_decay=0.1, **options, **way) for way in ways)
    assert as_bytes([fused]) == as_bytes([plain])
    torch.testing.assert_close(foreach, plain)


def test_the_nth_draw_after_a_seed_is_stream_n_and_states_restore():
    def draws():
        return torch.randn(3), torch.randperm(5), torch.rand(2)

    expected = smc.unwrap(smc.run(smc.call(draws, seed=2**40 + 7), REFERENCE))
    with smc.exact(REFERENCE):
        torch.manual_seed(2**40 + 7)
        first, state = torch.randn(3), torch.get_rng_state()
        own = torch.Generator("cuda").manual_seed(2**40 + 7)
        by_own = torch.randn(3, generator=own), torch.randperm(5, generator=copy.deepcopy(own))
        torch.rand(9)
        torch.set_rng_state(state)
        rest = torch.randperm(5), torch.rand(2)
        assert isinstance(own, torch.Generator)
    assert as_bytes([first, *rest]) == as_bytes(expected)
    assert as_bytes(by_own) == as_bytes(expected[:2])


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_repeats_its_draws(reentrant):
    def gradient(wrap):
        with smc.exact(REFERENCE, seed=0):
            x = pending(1, 3, 2).requires_grad_()
            wrap(
                lambda x: functional.scaled_dot_product_attention(x, x, x, dropout_p=0.4), x
            ).sum().backward()
        return as_bytes([x.grad])

    assert gradient(lambda f, x: checkpoint(f, x, use_reentrant=reentrant)) == gradient(
        lambda f, x: f(x)
    )


def mixed_precision(name):
    model = nn.Linear(3, 2).to(name)
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    scaler = torch.amp.GradScaler(name, init_scale=2.0**18, growth_interval=2)
    scales = []
    for _ in range(6):
        with torch.autocast(name, torch.float16):
            output = model(torch.ones(4, 3, device=name))
        optimiser.zero_grad()
        scaler.scale(output.float().mean()).backward()
        scaler.step(optimiser)
        scaler.update()
        scales.append(scaler.get_scale())
    return output.dtype, scales, model.weight.tolist()


def test_cuda_means_the_runs_device():
    outcomes = []
    for name in "cpu", "cuda":
        with smc.exact(REFERENCE, seed=0) as ran:
            outcomes.append((*mixed_precision(name), ran.digest))
            assert not torch.cuda.is_available()
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][:2] == mixed_precision("cpu")[:2]


def test_a_move_between_devices_is_a_copy():
    with smc.exact(REFERENCE):
        host = torch.ones(2)
        there = host.cuda()
        assert there.to("cuda:0") is there is there.to(there.device)
        there += 1
        back = (later := there * 2).cpu()
        later += 1
        with torch.device("cuda"):
            assert torch.zeros(1).device.type == "cpu"
        assert (host.tolist(), back.tolist()) == ([1, 1], [4, 4])


def test_torch_compile_does_nothing():
    with smc.exact(REFERENCE):
        actual = torch.compile(torch.erf, fullgraph=True, mode="max-autotune")(pending(50))
        expected = torch.erf(pending(50))
    assert as_bytes([actual]) == as_bytes([expected])


def test_a_missing_operation_is_refused_with_its_line_and_can_be_taught():
    with smc.exact(REFERENCE), pytest.raises(smc.Failed, match=r"(?s)aten.i0.*torch.i0\(pending"):
        torch.i0(pending(2))
    for original in torch.i0, torch.ops.aten.i0:
        with smc.exact(REFERENCE, definitions={original: lambda x: x + 1}):
            assert torch.i0(torch.ones(2)).tolist() == [2, 2]


def test_an_extension_may_answer_a_question_but_not_compute():
    with torch.library._scoped_library("extension", "DEF") as library:
        library.define("version() -> int")
        library.define("ones() -> Tensor")
        library.impl("version", lambda: 13, "CompositeExplicitAutograd")
        library.impl("ones", lambda: torch.ones(1), "CompositeExplicitAutograd")
        with smc.exact(REFERENCE):
            assert torch.ops.extension.version() == 13
            with pytest.raises(smc.Failed, match=r"extension\.ones"):
                torch.ops.extension.ones()


@pytest.mark.parametrize("layers", [1, 30])
def test_a_bad_label_is_reported_by_the_update_of_its_own_step(layers):
    effects, skipped = [], []
    with smc.exact(watched(effects), seed=0):
        model = nn.Sequential(*(nn.Linear(3, 3) for _ in range(layers)))
        optimiser = torch.optim.SGD(model.parameters())
        for step, label in enumerate([1, 1, 7, 1]):
            functional.cross_entropy(model(pending(1, 3)), torch.tensor([label])).backward()
            effects.clear()
            try:
                optimiser.step()
            except smc.Failed as failure:
                skipped.append((step, "a label is outside" in str(failure)))
        has_waited = any(isinstance(each, smc.Fetch) for each in effects)
    assert skipped == [(2, True)] and has_waited == (layers == 1)


def test_kept_losses_do_not_keep_their_steps_when_only_updates_cut_the_tape():
    with smc.exact(REFERENCE, seed=0):
        weight, losses = nn.Parameter(torch.randn(64, 64)), []
        optimiser = torch.optim.SGD([weight])
        for _ in range(20):
            losses.append((weight * weight).sum())
            (weight.grad,) = torch.autograd.grad(losses[-1], [weight])
            optimiser.step()
        assert sum(type(each) is memories.Block for each in gc.get_objects()) < 6


def test_bad_data_is_reported_with_its_line_before_any_value_is_read():
    with smc.exact(REFERENCE):
        chosen = pending(3)[torch.tensor([3])]
        with pytest.raises(smc.Failed, match=r"torch.tensor\(\[3\]\)\]: an index is out of range"):
            (chosen * 2).item()
    with pytest.raises(smc.Failed, match="out of range"), smc.exact(REFERENCE):
        chosen = pending(3)[torch.tensor([3])]
    assert chosen.isfinite().all()


def test_a_thread_from_before_cannot_read_what_is_pending():
    asked, tensors, errors = threading.Event(), [], []

    def peek():
        asked.wait()
        with pytest.raises(RuntimeError, match="Cannot access data pointer") as error:
            tensors[0] + 1
        errors.append(error)

    thread = threading.Thread(target=peek)
    thread.start()
    with smc.exact(REFERENCE):
        tensors.append(pending(2))
        asked.set()
        thread.join()
    assert errors


class Noisy(torch.utils.data.Dataset):
    def __init__(self):
        self.rows = torch.randn(4, 40)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.rows[index].erf(), torch.rand(2), torch.initial_seed()


def test_a_loaders_workers_are_exact():
    with smc.exact(REFERENCE, seed=0):
        data = Noisy()
        loader = torch.utils.data.DataLoader(data, 4, num_workers=1, multiprocessing_context="fork")
        ((rows, noise, seeds),) = loader
        torch.manual_seed(seeds[0])
        expected = data.rows.erf(), torch.stack([torch.rand(2) for _ in range(4)])
    assert as_bytes([rows, noise]) == as_bytes(expected)


def test_a_signal_handler_waits_for_the_operation_to_end():
    seen = []

    def signalling(perform):
        def signalled(effect):
            if isinstance(effect, smc.Infer) and not seen:
                seen.append(signal.raise_signal(signal.SIGUSR1))
            return perform(effect)

        return signalled

    before = signal.signal(signal.SIGUSR1, lambda *_: seen.append(x.erf()))
    try:
        with smc.exact(smc.Session(REFERENCE, wrappers=[signalling])):
            x = pending(50)
            x.tolist()
            while len(seen) < 2:
                threading.Event().wait(0.01)
            assert as_bytes(seen[1:]) == as_bytes([x.erf()])
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_the_digest_is_of_what_was_read():
    def digest(factor, read):
        with smc.exact(REFERENCE) as ran:
            read(grid(3) * factor)
        return ran.digest

    saving = functools.partial(torch.save, f=io.BytesIO())
    for read in lambda x: x.tolist(), str, np.asarray, saving, lambda x: f"{x[0]}":
        assert digest(2, read) == digest(2, read) != digest(2.0000002, read)
    assert digest(2, id) == digest(3, id)


def test_the_sessions_policy_applies_and_programs_may_run_inside():
    session = smc.Session(REFERENCE, policy=smc.GpuRequired())
    with pytest.raises(smc.Failed, match="requires a GPU"), smc.exact(session):
        pending(2).tolist()
    with smc.exact(REFERENCE):
        x = pending(40)
        assert as_bytes([smc.unwrap(smc.run(smc.call(torch.erf, x), REFERENCE))]) == as_bytes(
            [x.erf()]
        )
        with pytest.raises(smc.Failed, match="in one already"), smc.exact(REFERENCE):
            pass


def test_a_loop_that_draws_nothing_has_the_losses_of_stock_torch():
    start = nn.Sequential(nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.GELU(), nn.Linear(3, 2))
    for each in start.parameters():
        each.data = grid(*each.shape) / 2

    def losses():
        model = copy.deepcopy(start)
        optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        for _ in range(8):
            optimiser.zero_grad()
            (loss := model(grid(4, 3, 5)).square().mean()).backward()
            optimiser.step()
            yield loss.item()

    with smc.exact(REFERENCE):
        actual = list(losses())
    assert actual == pytest.approx(list(losses()), rel=2e-6)


def test_the_contract_is_the_one_that_is_named(device):
    x, y = grid(2, 130) / 3, grid(130, 130) / 7
    expected = smc.run(smc.using("matrix-1", smc.call(torch.matmul, x, y)), REFERENCE).unwrap()
    products = {}
    for name in "ieee-1", "matrix-1":
        with smc.exact(device, name):
            products[name] = as_bytes([x @ y])
    assert products["matrix-1"] == as_bytes([expected]) != products["ieee-1"]
