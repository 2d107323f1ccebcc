"""A model that a script has trained can be written as TorchScript, or exported."""

import pytest
import torch
from torch import nn

import spectralmc as smc

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def trained():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 300))
    model(torch.randn(4, 1, 4, 4)).square().mean().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    return model.eval()


FORMS = {
    "script": (lambda model, _: torch.jit.script(model), torch.jit.save, torch.jit.load),
    "trace": (torch.jit.trace, torch.jit.save, torch.jit.load),
    "export": (
        lambda model, x: torch.export.export(model, (x,)),
        torch.export.save,
        lambda path: torch.export.load(path).module(),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_saved_model_is_the_trained_one_inside_the_run_and_after_it(form, tmp_path):
    (convert, save, load), path = FORMS[form], tmp_path / "model.pt2"
    with smc.exact(smc.Reference(), seed=1):
        model, example, other = trained(), *torch.randn(2, 3, 1, 4, 4)
        save(convert(model, example), path)
        expected, inside = model(other), load(path)(other)
    torch.testing.assert_close(inside, expected, rtol=0, atol=0)
    torch.testing.assert_close(load(path)(other), expected)


def test_the_digest_covers_the_weights_in_a_torchscript_file(tmp_path):
    def digest(seed):
        with smc.exact(smc.Reference(), seed=seed) as ran:
            torch.jit.script(trained()).save(tmp_path / "model.pt")
        return ran.digest

    assert digest(1) == digest(1) != digest(2)
