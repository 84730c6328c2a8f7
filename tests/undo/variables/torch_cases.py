"""Undo with real torch. `tests/slow/test_undo_torch.py` runs these in an environment that has it."""

import pytest

from tests.support.model_server import calls

pytestmark = pytest.mark.filterwarnings("ignore")

TRAINING = """
import torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
X, y = torch.randn(16, 4), torch.randn(16, 1)
def train():
    optimizer.zero_grad()
    nn.functional.mse_loss(model(X), y).backward()
    optimizer.step()
def state():
    grads = [p.grad for p in model.parameters()]
    return repr([model.state_dict(), optimizer.state_dict(), grads, model.training]), torch.get_rng_state().tolist()
"""
STEP = "optimizer.zero_grad()\nloss = nn.functional.mse_loss(model(X), y)\nloss.backward()\noptimizer.step()"
TENSORS = """
import numpy as np, torch
x = torch.arange(6.0); view = x[2:]
array = np.zeros(3); shared = torch.from_numpy(array)
w = torch.ones(2, requires_grad=True); total = (w * w).sum()
half, generator = torch.ones(2, dtype=torch.bfloat16), torch.Generator().manual_seed(1)
"""
PROBE = """
repr([x, x.stride(), view, array, shared, w, w.grad, half, view.data_ptr() - x.data_ptr()]),
generator.get_state().tolist(), torch.get_rng_state().tolist()
"""


def goes_back_and_forth(notebook, step, probe):
    start = notebook[probe]
    notebook.turn(step)
    assert not notebook.result.is_error, notebook.result.text
    end = notebook[probe]
    assert end != start
    for go, expected in ((notebook.undo, start), (notebook.redo, end), (notebook.undo, start)):
        assert (go().left, notebook[probe]) == ([], expected)


@pytest.mark.parametrize("warm_up", ["", "train()"])
@pytest.mark.parametrize("step", [STEP, "train()", "model.eval();", "model.double();", "model[0] = nn.Linear(4, 8)"])
def test_a_change_to_a_model_goes_back_and_forth(warm_up, step, notebook):
    goes_back_and_forth(notebook.run(TRAINING + warm_up), step, "state()")


def test_training_gives_what_it_gives_by_hand_and_goes_on_the_same_after_undo(notebook):
    by_hand = [notebook.run(TRAINING + "train(); " * steps)["state()"] for steps in (2, 3)]
    notebook.run(TRAINING + "train()").turn(STEP)
    assert notebook["state()"] == by_hand[0]
    notebook.undo()
    assert notebook.run("train(); train()")["state()"] == by_hand[1]


def test_the_model_and_the_user_are_told_that_training_changed_the_model(notebook):
    screen = notebook.run(TRAINING).turn(STEP)
    assert "model: values changed" in notebook.result.text
    assert "model: values changed" in screen.text
    assert "X:" not in notebook.result.text
    assert notebook.undo().restored == ["model", "optimizer"]


@pytest.mark.parametrize(
    "step",
    [
        "x.add_(1);",
        "x[0] = 9",
        "x += 1",
        "view.zero_();",
        "torch.mul(x, 2, out=x);",
        "x.unsqueeze_(0);",
        "x.numpy()[0] = 9",
        "x.data = torch.zeros(2)",
        "x.requires_grad_();",
        "half.mul_(3);",
        "shared[0] = 1",
        "array[0] = 1",
        "array[0] = 1; shared[1] = 2",
        "(w * 3).sum().backward()",
        "w.grad = torch.ones(2)",
        "with torch.no_grad(): w -= 0.5",
        "torch.rand(2);",
        "torch.manual_seed(7);",
        "torch.rand(2, generator=generator);",
        "x.normal_(generator=generator);",
    ],
)
def test_a_change_to_a_tensor_or_a_generator_goes_back_and_forth(step, notebook):
    goes_back_and_forth(notebook.run(TENSORS), step, f"({PROBE})")


def test_memory_that_numpy_and_torch_each_changed_in_a_step_of_its_own_comes_back(notebook):
    notebook.run(TENSORS).turn("array[0] = 1", "shared[1] = 2", "array[2] = 3")
    assert (notebook.undo().left, notebook["array.tolist()"]) == ([], [0, 0, 0])


def test_after_undo_views_still_share_and_gradients_still_flow(notebook):
    notebook.run(TENSORS).turn("x.unsqueeze_(0).add_(1); shared += 1; w.grad = torch.ones(2)")
    notebook.undo()
    notebook.run("view[0] = -1; array[0] = -2; total.backward()")
    assert notebook["x[2].item(), shared[0].item(), w.grad.tolist()"] == (-1, -2, [2, 2])


def test_a_watched_tensor_can_still_grow_and_undo_names_it(notebook):
    notebook.run(TENSORS).turn("x.resize_(1000);")
    assert notebook["len(x)"] == 1000
    assert any(sentence.startswith("`x` cannot be restored") for sentence in notebook.undo().left)


def test_a_tensor_that_joined_a_graph_leaves_it_and_redo_names_it(notebook):
    notebook.run(TENSORS).turn("half += w.sum()")
    assert (notebook.undo().left, notebook["half.tolist(), half.grad_fn"]) == ([], ([1, 1], None))
    assert "`half` came back only in part" in notebook.redo().left[0]


def test_a_sparse_tensor_that_changed_is_named(notebook):
    notebook.run("import torch; x = torch.eye(2).to_sparse()").turn("x.mul_(2);")
    assert any("`x`" in sentence for sentence in notebook.undo().left)


def test_run_python_draws_without_moving_the_users_generator(notebook):
    before = notebook.run(TENSORS)["torch.get_rng_state().tolist()"]
    notebook.turn(calls("run_python", code="torch.rand(3)"))
    assert "tensor([" in notebook.result.text
    assert notebook["torch.get_rng_state().tolist()"] == before


def test_tensors_count_against_the_budget(notebook):
    notebook.agent.undo_memory_mb = 6
    notebook.run("import torch; a, b, huge = torch.zeros(1_000_000), torch.zeros(1_000_000), torch.zeros(2_000_000)")
    notebook.turn("a += 1")
    notebook.turn("b += 1")
    assert "changes `huge` (8" in notebook.turn("huge.add_(1);").questions[0].rows[0].warning
    reports = [notebook.undo() for _ in range(3)]
    assert [report.restored for report in reports] == [[], ["b"], []]
    assert "too large for undo's memory" in reports[0].left[0]
    assert reports[2].left == ["`a` cannot be restored: it did not fit in undo's memory."]
