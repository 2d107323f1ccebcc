"""State that Python keeps is refused if it would change a later step, and is harmless otherwise."""

import collections
import dataclasses
import functools
import itertools
import math
import random
import threading
import time
import types
from random import random as bare_random

import numpy as np
import pytest
import torch
from capture.oracle import failure_of, on_reference
from scipy import stats
from torch import nn

import spectralmc as smc

X = torch.ones(2, 1)
STEP = 0


def scaled_by(factor):
    return smc.Capture(
        nn.Linear(1, 1), (X,), gradients=True, through=lambda m, x: m(x).sum() * factor()
    )


def in_closure(use):
    step = 0

    def factor():
        nonlocal step
        step += 1
        return use(step)

    return factor


def in_global(use):
    def factor():
        global STEP
        STEP += 1
        return use(STEP)

    return factor


def in_entry(holder, key=0):
    def keeping(use):
        held = holder()

        def factor():
            held[key] += 1
            return use(held[key])

        return factor

    return keeping


def in_attribute(use):
    class Schedule:
        steps = 0

        def __call__(self):
            self.steps += 1
            return use(self.steps)

    return Schedule()


def in_class(use):
    class Schedule:
        steps = 0

        @classmethod
        def factor(cls):
            cls.steps += 1
            return use(cls.steps)

    return Schedule.factor


def in_record(use):
    @dataclasses.dataclass(frozen=True)
    class Progress:
        counts: tuple

    progress = Progress((0, "steps"))

    def factor():
        nonlocal progress
        progress = Progress((progress.counts[0] + 1, "steps"))
        return use(progress.counts[0])

    return factor


def in_thread(use):
    local = threading.local()

    def factor():
        local.steps = getattr(local, "steps", 0) + 1
        return use(local.steps)

    return factor


def in_length(use):
    log = []
    return lambda: log.append("step") or use(len(log))


def in_count(use):
    return lambda steps=itertools.count(1): use(next(steps))  # noqa: B008


KEEPERS = [
    in_closure,
    in_global,
    in_entry(lambda: [0]),
    in_entry(collections.Counter, "steps"),
    in_entry(lambda: np.zeros(1)),
    in_attribute,
    in_class,
    in_record,
    in_thread,
    in_length,
    in_count,
]


@pytest.mark.parametrize("keeper", KEEPERS)
def test_a_counter_is_found_wherever_it_is_kept(keeper):
    failure = failure_of(scaled_by(keeper(lambda step: 2 if step > 5000 else 1)))
    assert isinstance(failure, smc.errors.InvalidInput)
    assert "m(x).sum() * factor()" in str(failure)


@pytest.mark.parametrize(
    "use",
    [
        lambda step: step,
        lambda step: step // 1000,
        lambda step: int(step / 777),
        lambda step: 1 + (step == 4321),
        lambda step: 0 if step > 100 and step % 7 == 3 else 1,
        lambda step: max(1, step / 10**7),
        lambda step: math.floor(math.log10(step)),
        lambda step: ([1] * 50 + [2] * 50)[step],
        lambda step: {100_000: 2}.get(step - step % 100_000, 1),
        lambda step: float(np.clip(step, 500, 600)),
        lambda step: torch.tensor(step).clamp(min=50).item(),
    ],
)
def test_any_use_of_a_counter_is_refused_and_the_counter_put_back(use):
    schedule = in_attribute(use)
    assert "the attribute steps of Schedule" in str(failure_of(scaled_by(schedule)))
    assert schedule.steps == 0


def test_a_count_of_epochs_that_moves_only_now_and_then():
    state = types.SimpleNamespace(step=0, epoch=0)

    def factor():
        weight = 2 if state.epoch >= 3 else 1
        state.step += 1
        if state.step % 100 == 0:
            state.epoch += 1
        return weight

    assert "the attribute epoch" in str(failure_of(scaled_by(factor)))


def own(generator, draw):
    return lambda: draw(generator)


@pytest.mark.parametrize(
    "factor",
    [
        lambda: np.random.beta(1, 1),
        lambda: stats.norm.rvs(),
        lambda: 1 + (random.random() < 1e-5),
        lambda: 1 + (bare_random() > 0.9999),
        lambda: 1 + (0.4 < random.uniform(0, 1) < 0.45),
        lambda: 1 + (np.random.rand(1).item() < 1e-4),
        lambda: 1 + (random.randint(0, 30) == 7),
        lambda: random.choice([1] * 20 + [2]),
        lambda: torch.from_numpy(np.random.permutation(2))[0],
        lambda: 1 + (np.random.default_rng().random() < 1e-3),
        own(random.Random(0), lambda generator: 1 + (generator.random() < 1e-3)),
        own(np.random.default_rng(0), lambda generator: 1 + (generator.random() < 1e-3)),
        own(np.random.RandomState(0).rand, lambda draw: 1 + (draw() < 1e-3)),
        own(functools.partial(np.random.uniform, 0, 1), lambda draw: 1 + (draw() < 1e-3)),
    ],
)
def test_a_draw_that_can_matter_is_refused_with_its_line(factor):
    failure = failure_of(scaled_by(factor))
    assert failure.subject.startswith("the draw at")
    assert __file__ in str(failure)


@pytest.mark.parametrize(
    "items", [iter([1, 1, 1, 2]), itertools.cycle([1, 1, 2]), (1 + n // 9 for n in range(99))]
)
def test_an_iterator_is_refused(items):
    assert "the variable items, advanced at" in str(failure_of(scaled_by(lambda: next(items))))


def test_the_clock_is_refused():
    assert "a later call differs" in str(failure_of(scaled_by(lambda: time.time() % 1)))


def test_a_scheduled_gradient_is_refused_though_the_loss_is_the_same():
    strength = in_closure(lambda step: -step)

    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: gradient * strength())

    training = smc.fit(nn.Linear(1, 1), lambda y, _: Reversed.apply(y).sum(), [(X, X)], smc.SGD())
    assert "the variable step" in str(failure_of(training))


def test_a_tensor_that_the_loss_remembers_is_refused():
    last = {}

    def loss(y, _):
        before, last["y"] = last.get("y", y.detach()), y.detach()
        return (y * before).sum()

    assert "the variable last" in str(
        failure_of(smc.fit(nn.Linear(1, 1), loss, [(X, X)], smc.SGD()))
    )
    assert not last


def reseeded():
    np.random.seed(3)
    return np.random.rand() * 0 + (np.random.rand() < 2)


def cached():
    cache = {"size": 0}

    def factor():
        if cache["size"] < 4:
            cache.update(size=4, ramp=torch.arange(4))
        return 1 if cache["ramp"][:4].sum() == 6 else 2

    return factor


def logged(step):
    if step % 100 == 0:
        print(f"step {step:6d}, {'%d' % step}")  # noqa: UP031
    return 1


@pytest.mark.parametrize(
    "factor",
    [
        *(keeper(logged) for keeper in KEEPERS),
        in_closure(lambda step: 1 if step > 0 else 2),
        lambda: 2 if random.uniform(0, 1) < 0.0 else 1,
        lambda: 1 if np.random.random() > 0.0 else 2,
        lambda: 1 if random.random() < 1.0 else 2,
        lambda: len(np.random.rand(1)),
        lambda: 1 + (random.Random(0).random() < 0.5),
        own(iter(range(9)), lambda items: next(items) is not None and 1),
        lambda: time.perf_counter() and 1,
        reseeded,
        cached(),
    ],
)
def test_harmless_state_leaves_the_graph_as_it_is(factor):
    expected = on_reference(scaled_by(lambda: 1)).graph.digest
    assert on_reference(scaled_by(factor)).graph.digest == expected


def test_a_log_is_left_as_one_call_leaves_it_and_may_read_the_loss_now_and_then():
    log, calls = [], [0]

    def loss(y, _):
        calls[0] += 1
        log.append(y.detach())
        if calls[0] % 50 == 0:
            print(y.sum().item())
        return y.sum()

    on_reference(smc.fit(nn.Linear(1, 1), loss, [(X, X)] * 2, smc.SGD()))
    assert (len(log), calls) == (1, [1])


def test_a_model_may_count_its_calls_unless_it_saves_the_count():
    class Counting(nn.Linear):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return super().forward(x)

    class Saving(Counting):
        def get_extra_state(self):
            return self.calls

    on_reference(smc.fit(Counting(1, 1), nn.MSELoss(), [(X, X)], smc.SGD()))
    saving = smc.fit(Saving(1, 1), nn.MSELoss(), [(X, X)], smc.SGD())
    assert "the attribute calls" in str(failure_of(saving))


def test_a_record_that_a_batch_of_another_shape_would_raise_is_refused():
    class Longest(nn.Linear):
        def forward(self, x):
            self.longest = max(self.longest, len(x))
            return super().forward(x) / self.longest

    model = Longest(1, 1)
    model.longest = 0
    assert "attribute longest" in str(failure_of(smc.fit(model, nn.MSELoss(), [(X, X)], smc.SGD())))


def test_code_without_state_runs_once(capsys):
    def loss(y, _):
        time.sleep(0)
        print("traced")
        return y[0].sum()

    on_reference(smc.fit(nn.LSTM(1, 1), loss, [(X, X)] * 2, smc.SGD()))
    assert capsys.readouterr().out == "traced\n"


def test_one_call_takes_a_draw_as_an_input():
    np.random.seed(0)
    expected = np.float32(np.random.rand())
    np.random.seed(0)
    model = nn.BatchNorm1d(1)
    assert on_reference(smc.call(lambda x: (model(x), x * np.random.rand()), X))[1][0] == expected


class Step(nn.Module):
    def __init__(self, optimiser, scheduler=None, clear=lambda optimiser: optimiser.zero_grad()):
        super().__init__()
        self.w = nn.Parameter(torch.ones(1))
        self.optimiser, self.clear = optimiser([self.w], lr=0.1), clear
        self.scheduler = scheduler and scheduler(self.optimiser)

    def forward(self, x):
        self.clear(self.optimiser)
        (self.w * x).square().sum().backward()
        self.optimiser.step()
        if self.scheduler:
            self.scheduler.step()


@smc.program
def five_steps(step):
    captured = yield from smc.Capture(step, (X,))
    state = yield from smc.Place(captured.state)
    batch = yield from smc.Place({"argument/0": smc.Array.of(X.numpy())})
    for _ in range(5):
        state = yield from smc.TrainStep(captured.graph, state, (batch,))
    return (yield from smc.Fetch(state))["parameter/w"].data.item()


SGD, schedulers = torch.optim.SGD, torch.optim.lr_scheduler
MOMENTUM = functools.partial(SGD, momentum=0.9)


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        (MOMENTUM,),
        (torch.optim.Adam,),
        (torch.optim.Adagrad,),
        (torch.optim.RMSprop,),
        (SGD, lambda optimiser: schedulers.StepLR(optimiser, 1000)),
        (SGD, lambda optimiser: schedulers.MultiStepLR(optimiser, [30])),
        (SGD, lambda optimiser: schedulers.CosineAnnealingLR(optimiser, 10)),
        (SGD, None, lambda optimiser: None),
    ],
)
def test_what_an_optimiser_keeps_is_refused_with_its_line(settings, warm):
    step = Step(*settings)
    if warm:
        step(X)
    before = repr(step.optimiser.state_dict())
    assert __file__ in str(failure_of(five_steps(step)))
    assert repr(step.optimiser.state_dict()) == before


@pytest.mark.parametrize("to_none", [True, False])
def test_an_optimiser_that_keeps_nothing_takes_pytorchs_steps(to_none):
    step = Step(SGD, clear=lambda optimiser: optimiser.zero_grad(to_none))
    ours = on_reference(five_steps(step))
    for _ in range(5):
        step(X)
    assert ours == pytest.approx(step.w.item(), rel=1e-6)


def test_one_call_of_an_optimiser_uses_the_momentum_that_it_has():
    class Reporting(Step):
        def forward(self, x):
            return super().forward(x) or self.w.detach()

    step = Reporting(MOMENTUM)
    step(X)
    torch.testing.assert_close(on_reference(smc.call(step, X)), step(X))


def test_a_graph_for_repeated_inference_is_protected_too():
    count = in_closure(lambda step: step)
    for function in lambda x: x * count(), lambda x: (x, count()):
        assert "variable step" in str(failure_of(smc.Capture(function, (X,), repeated=True)))
        on_reference(smc.Capture(function, (X,)))


def test_a_slot_behind_a_property_is_no_state():
    class Stored:
        __slots__ = ("value",)

    class Computed(Stored):
        """As mpmath's constants, which give a new object at each reading."""

        value = property(lambda _: [2.0])

    constant, calls = Computed(), []
    assert on_reference(scaled_by(lambda: calls.append(1) or constant.value[0])).faults == ()
