"""`smc.compile`: the bits of `smc.call`, with each graph captured and each weight placed once."""

import copy
import functools
import gc
import logging
import pickle
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from returns.result import Success
from support import assert_same_bytes
from torch import nn

import spectralmc as smc
from effects.devices import Gpu
from spectralmc import compiled_function, errors

X = torch.linspace(-2, 2, 12).reshape(3, 4)
SCALE = 2.0


def mlp(seed=0):
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        return nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Dropout(0.5), nn.Linear(8, 2)).eval()


def raw(tensor):
    plain = tensor.cpu().resolve_conj().contiguous()
    return plain.reshape(-1).view(torch.uint8).numpy()


def assert_as_called(forward, function, *args, seed=0, **kwargs):
    found = smc.unwrap(forward(*args, **kwargs))
    wanted = smc.unwrap(smc.run(smc.call(function, *args, seed=seed, **kwargs), smc.Reference()))
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    assert_same_bytes(raw(found), raw(wanted))
    return found


class Tally(Counter):
    """A wrapper that counts effects, and the bytes that are placed."""

    def __call__(self, inner):
        def perform(effect):
            self[type(effect).__name__] += 1
            if isinstance(effect, smc.Place):
                self["bytes"] += sum(each.data.nbytes for each in effect.arrays.values())
            return inner(effect)

        return perform


@pytest.fixture
def tally():
    return Tally()


@pytest.fixture
def session(tally):
    """For what does not depend on the device."""
    with smc.Session(smc.Reference(), wrappers=[tally]) as opened:
        yield opened


@pytest.fixture
def gpu(device):
    if not isinstance(device, Gpu):
        pytest.skip("it needs --device cuda or rocm")
    return torch.device("cuda", device.index)


@pytest.mark.parametrize("through_closure", [False, True])
def test_each_shape_is_captured_once_and_the_weights_placed_once(through_closure, device, tally):
    model = mlp()
    function = (lambda x: model(x)) if through_closure else model
    inputs = [X, X[:1], X * 2, X[1:2], X.T.contiguous().T]
    with smc.Session(device, wrappers=[tally]) as session:
        forward = smc.compile(function, session)
        results = [assert_as_called(forward, function, x) for x in inputs]
    assert tally["Capture"] == 2
    counters = 16
    assert tally["bytes"] == counters + sum(t.nbytes for t in [*model.parameters(), *inputs])
    for x, result in zip(inputs, results, strict=True):
        torch.testing.assert_close(
            result.double(), copy.deepcopy(model).double()(x.double()), atol=1e-6, rtol=0
        )


def test_large_results_outlive_later_calls_and_the_session(device):
    x = torch.arange(1 << 16, dtype=torch.float32)
    with smc.compile(lambda x: x + 1, device) as forward:
        results = [smc.unwrap(forward(x + turn)) for turn in range(4)]
        results[0].zero_()
        results.append(smc.unwrap(forward(x + 4)))
    assert not results[0].any()
    assert all(torch.equal(results[turn], x + turn + 1) for turn in range(1, 5))
    assert "closed" in str(forward(x).failure())


def test_a_small_result_does_not_hold_a_large_one(session):
    x = torch.ones(1 << 16)
    whole, first = smc.unwrap(smc.compile(lambda x: (x + 1, x[0] + 1), session)(x))
    assert first.item() == 2
    assert not 0 <= first.data_ptr() - whole.data_ptr() <= whole.nbytes + 128


def test_other_arguments_and_the_mode_are_part_of_the_signature(session, tally):
    model = mlp()

    def function(x, scale=1.0, *, seed_word=None):
        return model(x.float()) * scale + len(seed_word or "")

    forward = smc.compile(function, session, seed=5)
    for _ in range(2):
        for mode in True, False:
            model.train(mode)
            assert_as_called(forward, function, X, seed=5)
        assert_as_called(forward, function, X, 0.0, seed=5)
        assert_as_called(forward, function, X, -0.0, seed=5)
        assert_as_called(forward, function, X.double(), seed=5, seed_word="abc")
    assert tally["Capture"] == 5


def test_seeds_and_definitions_are_those_of_call(session):
    model = mlp().train()
    forward = smc.compile(model, session, seed=1)
    first = assert_as_called(forward, model, X, seed=1)
    forward.reseed(2)
    assert not torch.equal(assert_as_called(forward, model, X, seed=2), first)
    forward.reseed(-1)
    assert forward(X).failure().subject == "seed"
    defined = smc.compile(torch.sin, session, definitions={torch.sin: lambda x: x * 3})
    assert torch.equal(smc.unwrap(defined(X)), X * 3)


def test_arguments_that_share_memory_have_graphs_of_their_own(session):
    def function(first, second):
        first.add_(1)
        return second * (3 if first is second else 2)

    forward, row = smc.compile(function, session), torch.arange(5.0)
    head = row[:4]
    pairs = [(head, head.clone()), (head, head), (head, row[:4]), (head, row[1:])]
    found = [assert_as_called(forward, function, *pair).tolist() for pair in pairs]
    assert found == [[0, 2, 4, 6], [3, 6, 9, 12], [2, 4, 6, 8], [4, 6, 8, 8]]


def test_a_module_that_converts_itself_is_followed(session):
    class Widening(nn.Linear):
        def forward(self, x):
            self.double()
            return super().forward(x.double())

    model, other = Widening(4, 2), Widening(4, 2)
    forward = smc.compile(model, session)
    before = assert_as_called(forward, model, X)
    model.load_state_dict(Widening(4, 2).state_dict())
    assert not torch.equal(assert_as_called(forward, model, X), before)
    smc.unwrap(forward.load_state_dict(other.state_dict()))
    assert_as_called(forward, other, X)


def test_python_state_that_a_graph_would_freeze_is_refused(session):
    class Counting(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    for function in Counting(), lambda x: x * np.random.rand():
        assert "test_compile.py" in str(smc.compile(function, session)(X).failure())


def test_nothing_given_is_mutated(session):
    model = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm1d(4))
    forward, x = smc.compile(model, session), X.clone()
    for _ in range(2):
        assert_as_called(forward, model, x)
    assert torch.equal(x, X) and not model[1].running_mean.any()


def optimised(model, **options):
    model(X).sum().backward()
    torch.optim.Adam(model.parameters(), **options).step()


def hooked(model):
    model[0].register_forward_hook(lambda module, inputs, output: output * 2)


CHANGES = {
    "an optimiser's step": optimised,
    "a fused optimiser's step": functools.partial(optimised, fused=True),
    "load_state_dict": lambda model: model.load_state_dict(mlp(1).state_dict()),
    "assigned weights": lambda model: model.load_state_dict(mlp(1).state_dict(), assign=True),
    "new data": lambda model: setattr(model[0].bias, "data", torch.ones(8)),
    "a round trip of types": lambda model: model.half().float(),
    "a new layer": lambda model: model.append(nn.Tanh()),
    "another layer": lambda model: model.__setitem__(1, nn.ReLU()),
    "an attribute": lambda model: setattr(model[1], "approximate", "tanh"),
    "a hook": hooked,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("through_closure", [False, True])
def test_a_changed_module_is_followed(change, through_closure, session):
    model = mlp()
    function = (lambda x: model(x)) if through_closure else model
    forward = smc.compile(function, session)
    before = smc.unwrap(forward(X))
    CHANGES[change](model)
    assert not torch.equal(assert_as_called(forward, function, X), before)


def test_new_values_are_seen_beside_a_replaced_tensor(session):
    model = mlp()
    model.extra = torch.ones(1)
    forward = smc.compile(model, session)
    smc.unwrap(forward(X))
    optimised(model)
    model.extra = torch.zeros(1)
    assert_as_called(forward, model, X)


def test_statistics_that_pytorch_has_updated_are_followed(session):
    model = nn.BatchNorm1d(4).eval()
    for function in model, lambda x: model(x):
        forward = smc.compile(function, session)
        before = smc.unwrap(forward(X))
        model.train()(X)
        model.eval()
        assert not torch.equal(assert_as_called(forward, function, X), before)


def test_new_values_need_no_capture_and_new_types_do(session, tally):
    model = mlp()
    forward = smc.compile(model, session)
    smc.unwrap(forward(X))
    optimised(model)
    smc.unwrap(forward(X))
    assert tally["Capture"] == 1
    model.double()
    assert isinstance(forward(X).failure(), errors.InvalidInput)
    assert_as_called(forward, model, X.double())


def test_what_a_function_reaches_is_followed(session, monkeypatch):
    class Settings:
        power = 1

    shift, options, table = torch.ones(4), SimpleNamespace(terms=[1.0]), {"bias": 0.0}

    def function(factor, x):
        return (x + shift) ** Settings.power * SCALE * factor + sum(options.terms) + table["bias"]

    partial = functools.partial(function, 3)
    forward, seen = smc.compile(partial, session), set()

    def check():
        seen.add(raw(assert_as_called(forward, partial, X)).tobytes())

    check()
    shift += 1
    check()
    shift = torch.zeros(4)
    check()
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    check()
    options.terms.append(2.0)
    check()
    table["bias"] = 1.0
    check()
    Settings.power = 2
    check()
    assert len(seen) == 7


def test_a_setting_that_keeps_changing_is_named(session, caplog):
    settings = SimpleNamespace(scale=0)
    forward = smc.compile(lambda x: x * settings.scale, session)
    with caplog.at_level(logging.WARNING, "spectralmc"):
        for settings.scale in range(12):
            assert torch.equal(smc.unwrap(forward(X)), X * settings.scale)
    assert len(caplog.messages) == 1 and "settings.scale changes" in caplog.text


def test_a_functions_own_notes_cause_no_capture(session):
    shapes = []

    def function(x):
        shapes.append(tuple(x.shape))
        return x + 1

    forward = smc.compile(function, session)
    for x in X, X[:1]:
        smc.unwrap(forward(x))
    noted = len(shapes)
    for x in X, X[:1], X:
        smc.unwrap(forward(x))
    assert len(shapes) == noted


def test_reload_sees_what_pytorch_does_not_count(session):
    model = mlp()
    forward = smc.compile(model, session)
    before = smc.unwrap(forward(X))
    model[0].bias.data.add_(1)
    forward.reload()
    assert not torch.equal(assert_as_called(forward, model, X), before)


def test_constants_are_told_apart_whatever_their_order(session, tally):
    first, second = torch.ones(4), torch.full((4,), 7.0)

    def function(x):
        table = torch.from_numpy(np.arange(len(x), dtype=np.float32))[:, None]
        return x * first + second + table if len(x) > 1 else x * second + first + table

    forward = smc.compile(function, session)
    for x in X, X[:1], X[:2], X, X[:1]:
        assert_as_called(forward, function, x)
    assert tally["Capture"] == 3


def test_new_weights_replace_the_modules_until_reload(device, tally):
    model, other = mlp(), mlp(1)
    with smc.Session(device, wrappers=[tally]) as session:
        forward = smc.compile(model, session)
        smc.unwrap(forward(X))
        given = copy.deepcopy(other.state_dict())
        assert forward.load_state_dict(given) == Success(None)
        given["0.bias"].zero_()
        optimised(model)
        assert_as_called(forward, other, X)
        assert tally["Capture"] == 1
        assert_as_called(forward, other, X[:1])
        forward.reload()
        assert_as_called(forward, model, X)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"0.bias": None}, "the state_dict: it lacks 0.bias"),
        ({"extra": X}, "the state_dict: the module has no extra"),
        ({"0.bias": torch.ones(9)}, "0.bias: expected torch.float32[8], received torch.float32[9]"),
        ({"0.bias": np.ones(8)}, "0.bias: expected torch.float32[8], received torch.float64[8]"),
        ({"0.bias": [1.0] * 8}, "0.bias: expected a tensor, received list"),
    ],
)
def test_wrong_weights_are_named_and_the_old_ones_remain(edit, message, session):
    forward, loaded = smc.compile(mlp(), session), mlp(1)
    smc.unwrap(forward.load_state_dict(loaded.state_dict()))
    wrong = {key: each for key, each in (mlp(2).state_dict() | edit).items() if each is not None}
    assert str(forward.load_state_dict(wrong).failure()) == message
    assert_as_called(forward, loaded, X)


def test_tied_weights_are_given_once_or_equal(session):
    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
    model[1].weight = model[0].weight
    forward, double = smc.compile(model, session), 2 * torch.eye(4)
    for given in {"1.weight": double}, {"0.weight": double, "1.weight": double.clone()}:
        smc.unwrap(forward.load_state_dict(given))
        assert torch.equal(smc.unwrap(forward(X)), 4 * X)
    assert "differ" in str(forward.load_state_dict({"0.weight": double, "1.weight": -double}))
    assert "has a state_dict" in str(smc.compile(torch.sin, session).load_state_dict({}))


def test_a_failure_leaves_it_usable(device):
    model = nn.Embedding(5, 2)
    with smc.compile(model, device) as forward:
        assert isinstance(forward(torch.tensor([1, 5])).failure(), errors.InvalidInput)
        assert isinstance(forward(X).failure(), errors.InvalidInput)
        assert_as_called(forward, model, torch.tensor([1, 4]))


def test_a_model_made_in_inference_mode_is_called_in_and_out_of_it(device):
    with torch.inference_mode():
        model = mlp()
        forward = smc.compile(model, device)
        inside = smc.unwrap(forward(X))
    with forward:
        for _ in range(5):  # more than the buffers that uploads are staged through
            assert torch.equal(smc.unwrap(forward(X)), inside)


def test_closing_frees_the_weights_and_leaves_a_given_session_open():
    placed = []

    def noting(inner):
        def perform(effect):
            reply = inner(effect)
            if isinstance(effect, smc.Place):
                placed.append(weakref.ref(reply.outcome.unwrap().storage.block))
            return reply

        return perform

    with smc.Session(smc.Reference(), wrappers=[noting]) as session:
        first, second = smc.compile(mlp(), session), smc.compile(torch.neg, session)
        smc.unwrap(first(X))
        assert any(block() for block in placed)
        first.close()
        gc.collect()
        assert not any(block() for block in placed)
        assert isinstance(first(X).failure(), errors.SessionUnavailable)
        assert torch.equal(smc.unwrap(second(X)), -X)
    assert str(second(X).failure()) == "the session is closed: open another"


def test_only_so_many_graphs_are_kept(session, tally, monkeypatch):
    monkeypatch.setattr(compiled_function, "PREPARED_GRAPHS", 2)
    forward = smc.compile(torch.neg, session)
    for size in 1, 2, 1, 3, 1, 2:
        smc.unwrap(forward(torch.ones(size)))
    assert tally["Capture"] == 4


def test_threads_may_share_it(device):
    model, inputs = mlp(), [X * turn for turn in range(40)]
    with smc.compile(model, device) as forward, ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda x: smc.unwrap(forward(x)), inputs))
        assert all(map(torch.equal, together, (smc.unwrap(forward(x)) for x in inputs)))


def test_the_policy_and_a_profile_apply(device):
    with smc.Session(smc.Cpu(), policy=smc.GpuRequired()) as session:
        assert isinstance(smc.compile(mlp(), session)(X).failure(), errors.PolicyViolation)
    with smc.compile(mlp(), device) as forward:
        before = smc.unwrap(forward(X))
        with smc.profile() as profile:
            assert all(torch.equal(smc.unwrap(forward(X)), before) for _ in range(3))
        smc.unwrap(forward(X))
    if device != smc.Reference():
        assert {each.launches for each in profile.kernels} == {3}
        assert any("(Linear)" in origin for each in profile.kernels for origin in each.origins)


def test_misuse_is_refused_by_name(session):
    assert isinstance(smc.compile(torch.neg, smc.Cuda(999))(X).failure(), errors.DeviceUnavailable)
    assert smc.compile(torch.neg, session, "ieee-0")(X).failure().subject == "numerics"
    with pytest.raises(TypeError, match="expected a device"):
        smc.compile(torch.neg, "cpu")
    with pytest.raises(TypeError, match="expected a module or a function"):
        smc.compile(X, session)
    assert "holds no data" in str(smc.compile(nn.LazyLinear(2), session)(X).failure())
    inner = smc.compile(torch.neg, session)
    with pytest.raises(TypeError, match="cannot be copied or pickled"):
        pickle.dumps(inner)
    outer = smc.compile(lambda x: smc.unwrap(inner(x)), session)
    assert "it is being captured" in str(outer(X).failure())


def test_gpu_tensors_never_visit_the_host(gpu, device, tally):
    model = mlp().to(gpu)
    nothing = smc.TransferPolicy(host_cap_bytes=256)
    with smc.Session(device, wrappers=[tally], transfers=nothing) as session:
        forward = smc.compile(model, session)
        x = X.repeat(100, 1).to(gpu)
        results = [assert_as_called(forward, model, x * turn) for turn in range(4)]
        smc.unwrap(forward.load_state_dict(mlp(1).to(gpu).state_dict()))
        assert_as_called(forward, mlp(1), x)
        assert (tally["Place"], tally["Fetch"], tally["bytes"]) == (1, 0, 16)
        assert smc.unwrap(forward(X)).device.type == "cpu"
    assert all(each.device == gpu for each in results)
    assert not torch.equal(results[1], results[2])


def test_gpu_tensors_of_any_layout_and_type_keep_their_bits(gpu, device):
    base = torch.arange(48.0, device=gpu).reshape(6, 8)
    pairs = torch.complex(base, -base)
    noise = torch.tensor([0x7FC12345, -1, 1], dtype=torch.int32, device=gpu).view(torch.float32)
    layouts = [base.T, base[1::2, 3:], base[0].expand(3, 8), base[2, 3], base[:0], noise[::2]]
    types = [base.bfloat16().T, base.double(), base > 9, base.to(torch.int8)[:, 1], pairs.conj().T]
    with smc.compile(lambda x, y: (x.clone(), y + 1), device) as forward:
        for x in *layouts, *types, pairs[:0]:
            same, more = smc.unwrap(forward(x, X))
            assert (same.device, same.dtype, same.shape) == (gpu, x.dtype, x.shape)
            assert not x.numel() or np.array_equal(raw(same), raw(x))
            assert torch.equal(more.cpu(), X + 1)


def test_gpu_tensors_are_ordered_with_the_callers_stream(gpu, device):
    def slow(x):
        for _ in range(4):
            x = x @ torch.eye(len(x))
        return x + 1

    results = []
    with smc.compile(slow, device) as forward, torch.cuda.stream(torch.cuda.Stream(gpu)):
        x = torch.zeros(2048, 2048, device=gpu)
        for turn in range(12):
            torch.cuda._sleep(20_000_000)
            x.fill_(turn)
            result = smc.unwrap(forward(x))
            x.fill_(-1)
            results.append((result.min(), result.max()))
        assert [(low.item(), high.item()) for low, high in results] == [
            (n, n) for n in range(1, 13)
        ]


def test_a_bad_index_on_the_gpu_and_a_tensor_elsewhere_are_refused(gpu, device):
    with smc.compile(nn.Embedding(5, 2), device) as forward:
        assert isinstance(forward(torch.tensor([5], device=gpu)).failure(), errors.InvalidInput)
        assert smc.unwrap(forward(torch.tensor([4], device=gpu))).device == gpu
    with smc.compile(torch.neg, smc.Reference()) as forward:
        assert forward(X.to(gpu)).failure() == errors.WrongPlacement(device, smc.Pageable())
