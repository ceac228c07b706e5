from dataclasses import replace

import pytest
import torch
from sklearn import linear_model
from torch.nn import functional as F

from reap_ray import InputError, Task
from reap_ray.heads.interface import LOGIT_SCALE
from reap_ray.heads.registry import HEADS, named_head
from tests.support import scores_of

NEW_HEADS = ["ridge", "logistic", "alpha-tim", "laplacian-shot"]


def clusters(shots, queries=6, width=24, noise=1.0, episodes=2, seed=0):
    """A task with `shots` images of each class, and its queries' labels."""
    generator, ways = torch.Generator().manual_seed(seed), len(shots)
    means = torch.randn(episodes, ways, width, generator=generator) + 1
    labels, truth = (
        torch.arange(ways).repeat_interleave(torch.tensor(n)) for n in (shots, queries)
    )
    support, query = (
        means[:, each] + noise * torch.randn(episodes, len(each), width, generator=generator)
        for each in (labels, truth)
    )
    return Task(support=support, support_labels=labels, query=query, ways=ways), truth


def centred(task, episode):
    support, query = F.normalize(task.support[episode]), F.normalize(task.query[episode])
    return F.normalize(support - support.mean(0)), F.normalize(query - support.mean(0))


def accuracy(name, task, truth, **arguments):
    return (scores_of(named_head(name, arguments), task).argmax(dim=-1) == truth).float().mean()


@pytest.mark.parametrize("shots", [1, 5, 40], ids=["one shot", "dual", "primal"])
def test_ridge_equals_scikit_learn(shots):
    task, _ = clusters([shots] * 4)
    ours = scores_of(named_head("ridge", {"penalty": 0.3}), task) / LOGIT_SCALE
    for episode in range(2):
        support, query = centred(task, episode)
        theirs = linear_model.Ridge(alpha=0.3).fit(support, F.one_hot(task.support_labels))
        assert ours[episode].numpy() == pytest.approx(theirs.predict(query), abs=1e-4)


@pytest.mark.parametrize("shots", [[1] * 5, [5] * 5, [1, 9, 60]])
def test_logistic_equals_scikit_learn(shots):
    task, _ = clusters(shots, noise=2)
    ours = scores_of(named_head("logistic", {"penalty": 0.05}), task).softmax(dim=-1)
    for episode in range(2):
        support, query = (part.double() for part in centred(task, episode))
        theirs = linear_model.LogisticRegression(C=20, class_weight="balanced", tol=1e-9)
        theirs.fit(support, task.support_labels)
        assert ours[episode].numpy() == pytest.approx(theirs.predict_proba(query), abs=5e-3)


@pytest.mark.parametrize("shots", [1, 5])
def test_laplacian_shot_equals_easyfsl(shots):
    methods = pytest.importorskip("easyfsl.methods")
    task, _ = clusters([shots] * 5, queries=15, noise=2)
    ours = scores_of(named_head("laplacian-shot", {}), replace(task, transductive=True))
    for episode in range(2):
        support, query = centred(task, episode)
        theirs = methods.LaplacianShot()
        theirs.process_support_set(support, task.support_labels)
        torch.testing.assert_close(ours[episode].softmax(-1), theirs(query), atol=2e-3, rtol=0)


@pytest.mark.parametrize("transductive", [False, True])
@pytest.mark.parametrize("name", HEADS)
def test_episodes_share_nothing_and_axes_do_not_matter(name, transductive):
    task = replace(clusters([3] * 4, episodes=3)[0], transductive=transductive)
    turn = torch.linalg.qr(torch.randn(24, 24, generator=torch.Generator().manual_seed(1)))[0]
    alone = replace(task, support=task.support[1:2] @ turn, query=task.query[1:2] @ turn)
    head = named_head(name, {})
    assert head.geometric
    with torch.no_grad():
        torch.testing.assert_close(
            scores_of(head, alone), scores_of(head, task)[1:2], atol=2e-3, rtol=0
        )


@pytest.mark.parametrize("name", HEADS)
def test_without_unlabelled_images_a_head_is_storable_and_labels_each_image_alone(name):
    task, head = clusters([3] * 4)[0], named_head(name, {})
    restored = head.restore(head.fit(task.support, task.support_labels, 4).tensors())
    torch.testing.assert_close(restored.logits(task.query[:, :2]), scores_of(head, task)[:, :2])


@pytest.mark.parametrize("transductive", [False, True])
@pytest.mark.parametrize(
    "shots", [[1, 1], [500, 500], [1, 500], [1, 3, 20, 500], [1] * 1000], ids=lambda s: str(s[:4])
)
@pytest.mark.parametrize("name", NEW_HEADS)
def test_any_number_of_classes_and_shots(name, shots, transductive):
    queries = 1 if len(shots) > 100 else 20
    task, truth = clusters(shots, queries, width=64, noise=0.4, episodes=1)
    steps = {"steps": 10} if len(shots) > 100 and name != "ridge" else {}
    assert accuracy(name, replace(task, transductive=transductive), truth, **steps) > 0.95


def test_ridge_does_not_let_large_classes_take_the_small_ones_images():
    task, truth = clusters([1, 1, 30, 30], queries=50, width=256, noise=2.5, episodes=8)
    called = scores_of(named_head("ridge", {}), task).argmax(dim=-1)
    support, query = centred(task, 0)
    plain = linear_model.RidgeClassifier(0.1).fit(support, task.support_labels).predict(query)
    assert (plain[:100] == truth[:100].numpy()).mean() < 0.3
    assert (called == truth)[:, :100].float().mean() > 0.7


@pytest.mark.parametrize("name", ["ridge", "alpha-tim", "laplacian-shot"])
def test_uneven_queries_help_a_transductive_head(name):
    task, truth = clusters([1] * 5, queries=[30, 20, 12, 8, 5], noise=1.1, episodes=30)
    with torch.no_grad():
        gain = accuracy(name, replace(task, transductive=True), truth) - accuracy(name, task, truth)
    assert gain > 0.02


@pytest.mark.parametrize("transductive", [False, True])
@pytest.mark.parametrize("name", HEADS)
def test_identical_images_give_finite_scores(name, transductive):
    same = torch.ones(1, 4, 8)
    task = Task(
        support=same,
        support_labels=torch.arange(4) // 2,
        query=same,
        ways=2,
        transductive=transductive,
    )
    assert scores_of(named_head(name, {}), task).isfinite().all()


@pytest.mark.parametrize("name", ["Descended", "descended"])
def test_your_own_head_may_use_autograd_under_no_grad(name):
    task, truth = clusters([4] * 3, noise=0.3)
    with torch.no_grad():
        assert accuracy(f"tests.heads.own_heads:{name}", task, truth, steps=30) == 1


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("rigde", {}, "Did you mean 'ridge'"),
        ("ridge", {"penalty": 0}, r"eval\.head_args\.penalty=0"),
        ("ridge", {"lam": 1}, "takes: penalty"),
        ("centred", {"x": 1}, "takes no arguments"),
        ("pathlib:Path", {}, "Cannot load|must subclass"),
        ("reap_ray.heads.interface:Head", {}, "define fit"),
        ("nowhere:Head", {}, "Cannot load"),
    ],
)
def test_a_wrong_name_or_argument_is_explained(name, arguments, message):
    with pytest.raises(InputError, match=message):
        named_head(name, arguments)


def test_scores_of_the_wrong_shape_are_refused():
    with pytest.raises(InputError, match=r"shape \[2, 12, 2\]"):
        scores_of(named_head("tests.plugins:wrong_shape", {}), clusters([1, 1])[0])
