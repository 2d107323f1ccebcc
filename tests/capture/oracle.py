"""Comparing a captured function with eager PyTorch, which is the oracle for meaning."""

import copy

import torch
from torch.utils import _pytree as pytree

import spectralmc as smc
from effects.arrays import Array
from spectralmc.graphs import evaluate


def on_reference(program):
    return smc.unwrap(smc.run(program, smc.Reference()))


def failure_of(program):
    return smc.run(program, smc.Reference()).failure()


def numbers(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def with_gradients(function):
    """`function`, giving also the gradients of its floating-point arguments."""

    def differentiated(*arguments):
        arguments = [x.detach().requires_grad_(x.is_floating_point()) for x in arguments]
        results = pytree.tree_leaves(function(*(x.clone() for x in arguments)))
        inputs = [x for x in arguments if x.requires_grad]
        gradients = torch.autograd.grad(uneven_sum(results), inputs, materialize_grads=True)
        return [y.detach() for y in (*results, *gradients)]

    return differentiated


def uneven_sum(results):
    """A loss that tells the elements apart, with weights that are exact in every type."""
    tensors = [y for y in pytree.tree_leaves(results) if y is not None and y.requires_grad]
    return sum((y.flatten() * (torch.arange(y.numel()) % 7 - 2.5)).sum() for y in tensors)


def assert_means_the_same(function, *arguments):
    differentiated = with_gradients(function)
    actual = on_reference(smc.call(differentiated, *arguments))
    torch.testing.assert_close(actual, differentiated(*arguments), rtol=1e-10, atol=1e-12)


def assert_module_means_the_same(module, *arguments, loss=None, tolerance=1e-10):
    """The loss, every parameter's gradient, and the buffers afterwards."""
    loss = loss or (lambda model, *inputs: uneven_sum(model(*inputs)))
    captured = on_reference(smc.Capture(module, arguments, gradients=True, through=loss))
    bound = captured.interface.bind(arguments, {}).unwrap()
    outputs = on_reference(evaluate(captured.graph, {**captured.state, **bound.arrays}))
    eager = copy.deepcopy(module)
    expected = {"result/0": loss(eager, *arguments)}
    expected["result/0"].backward()
    expected |= {f"gradient/{n}": p.grad for n, p in eager.named_parameters() if p.grad is not None}
    expected |= {f"buffer/{name}": buffer for name, buffer in eager.named_buffers()}
    actual = {n: a for n, a in captured.state.items() if n in expected} | outputs
    assert actual.pop("fault", Array.of(-1)).data == -1
    actual = {name: torch.from_numpy(array.data.copy()) for name, array in actual.items()}
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
