from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from reap_ray import InputError, Task
from reap_ray.common.location import Location
from reap_ray.config.target_stage import EvalConfig
from reap_ray.episodes.files import class_summary, episode_table
from reap_ray.episodes.frozen import predict_frozen
from reap_ray.episodes.sampling import EpisodeSpec, sample_episodes
from reap_ray.features.parts import Features
from reap_ray.features.row_store import RowStore
from reap_ray.heads.registry import load_head
from reap_ray.runs.statistics import estimate
from tests.support import scores_of

SPEC = EpisodeSpec(seed=0, ways=3, shots=2, queries=4)


@given(
    st.integers(0, 99),
    st.integers(2, 5),
    st.integers(1, 5),
    st.integers(1, 5),
    st.integers(0, 10**6),
)
def test_an_episode_is_disjoint_and_depends_only_on_its_index(
    target, seed, ways, shots, queries, index
):
    spec = EpisodeSpec(seed=seed, ways=ways, shots=shots, queries=queries)
    many, one = (
        sample_episodes(target, spec, range(start, index + 4)) for start in (index, index + 3)
    )
    assert torch.equal(many.support[3], one.support[0]) and torch.equal(many.query[3], one.query[0])
    assert len({*one.support[0].tolist(), *one.query[0].tolist()}) == ways * (shots + queries)
    labels = torch.from_numpy(target.labels)
    assert torch.equal(labels[one.support[0]], one.classes[0][one.support_labels])
    assert torch.equal(labels[one.query[0]], one.classes[0][one.query_labels[0]])
    assert len(one.classes.unique()) == ways


def test_every_image_is_drawn_equally_often(target):
    episodes = sample_episodes(target, SPEC, range(20_000))
    for drawn in (episodes.support, episodes.query):
        counts = drawn.flatten().bincount().float()
        assert (counts / counts.mean() - 1).abs().max() < 0.08


@pytest.mark.parametrize("imbalance", [0.5, 2])
def test_uneven_queries_keep_the_support_and_fit_their_classes(target, imbalance):
    spec = replace(SPEC, imbalance=imbalance)
    even, uneven = (sample_episodes(target, each, range(300)) for each in (SPEC, spec))
    assert torch.equal(even.support, uneven.support) and spec.key(target) != SPEC.key(target)
    labels = torch.from_numpy(target.labels)
    assert torch.equal(labels[uneven.query], uneven.classes.gather(1, uneven.query_labels))
    for support, query in zip(uneven.support.tolist(), uneven.query.tolist(), strict=True):
        assert len({*support, *query}) == 3 * (2 + 4)
    counts = F.one_hot(uneven.query_labels, 3).sum(dim=1)
    assert (counts.min(), counts.max()) == (0, 8)
    assert torch.equal(sample_episodes(target, spec, range(7, 8)).query[0], uneven.query[7])


def test_query_shares_follow_the_dirichlet():
    spec = EpisodeSpec(seed=0, ways=5, shots=1, queries=15, imbalance=2)
    counts = np.stack([spec.uneven_counts(seed, np.full(5, 99), "", 32) for seed in range(2000)])
    assert set(counts.sum(axis=1)) == {75}
    assert counts.mean(axis=0) == pytest.approx(15, abs=0.7)
    assert (counts / 75).var() == pytest.approx(0.2 * 0.8 / (5 * 2 + 1), rel=0.06)


def test_shares_that_can_never_be_filled_are_refused(target):
    with pytest.raises(InputError, match=r"Lower eval\.queries"):
        EpisodeSpec(seed=0, ways=5, shots=2, queries=8, imbalance=0.05).check(target, "target")


def test_a_small_class_is_named_with_both_counts(target):
    with pytest.raises(InputError, match=r"needs 20 images.*'class20' has 10"):
        EpisodeSpec(seed=0, ways=5, shots=5, queries=15).check(target, "target")


@pytest.mark.parametrize("rounds", [0, 2])
@pytest.mark.parametrize("transductive", [False, True])
@pytest.mark.parametrize("name", ["centred", "euclidean"])
def test_batched_heads_equal_a_plain_loop(target, name, transductive, rounds):
    features = torch.randn(50, 16, generator=torch.Generator().manual_seed(0)) + 1
    episodes = sample_episodes(target, SPEC, range(300))
    ours = predict_frozen(
        Features.whole(features),
        episodes,
        load_head(EvalConfig(head=name, refine_rounds=rounds)),
        transductive,
    )
    for n in range(300):
        support, query = features[episodes.support[n]], features[episodes.query[n]]
        if name == "centred":
            support, query = F.normalize(support), F.normalize(query)
        centre = (query if transductive else support).mean(dim=0)
        support, query = support - centre, query - centre
        if name == "centred":
            support, query = F.normalize(support), F.normalize(query)
        classes = support.view(3, 2, -1)
        means = classes.mean(dim=1)
        for _ in range(rounds * transductive):
            joins = (40 * F.normalize(query) @ F.normalize(means).T).softmax(dim=1) > 0.225
            means = torch.stack(
                [torch.cat([classes[k], query[joins[:, k]]]).mean(0) for k in range(3)]
            )
        assert torch.equal(ours[n], torch.cdist(query, means).argmin(dim=1))


@pytest.mark.parametrize("transductive", [False, True])
def test_only_transductive_scores_depend_on_the_other_queries(transductive):
    support, query = torch.randn(1, 6, 8), torch.randn(1, 9, 8)
    head = load_head(EvalConfig(refine_rounds="auto"))
    whole, few = (
        scores_of(
            head,
            Task(
                support=support,
                support_labels=torch.arange(6) // 2,
                query=q,
                ways=3,
                transductive=transductive,
            ),
        )
        for q in (query, query[:, :3])
    )
    assert torch.allclose(whole[:, :3], few, atol=1e-5) != transductive


def test_no_query_label_reaches_a_head_even_by_position(target):
    assert set(Task.__annotations__) == {
        "support",
        "support_labels",
        "query",
        "ways",
        "transductive",
    }
    episodes = sample_episodes(target, SPEC, range(2000))
    head = load_head(EvalConfig(head="tests.plugins:by_position"))
    accuracy = episodes.accuracies(
        predict_frozen(Features.whole(torch.zeros(50, 4)), episodes, head, True)
    ).mean()
    assert accuracy == pytest.approx(100 / 3, abs=1.5)


def test_records_name_files_and_count_confusions(target):
    episodes = sample_episodes(target, SPEC, range(20))
    predictions = torch.zeros_like(episodes.query_labels)
    row = episode_table(target, episodes, predictions).to_pylist()[7]
    assert [name.split("/")[0] for name in row["query"]] == row["query_class"]
    assert set(row["predicted_class"]) == {row["classes"][0]} and row["accuracy"] == pytest.approx(
        100 / 3
    )
    confusion = np.array(class_summary(target, episodes, predictions)["confusion"])
    assert (confusion.sum(), confusion.trace()) == (20 * 12, 20 * 4)


def test_the_interval():
    assert estimate(np.array([40.0, 60.0] * 50)) == pytest.approx((50, 1.96))


def test_overlapping_shards_count_each_row_once(tmp_path):
    store, values = RowStore(Location.of(tmp_path)), torch.arange(24).view(12, 2)
    for rows in (range(3), range(2, 5), range(8, 10)):
        store.write(rows, values[rows.start : rows.stop])
    assert store.missing(4, 2) == []
    assert store.missing(12, 2) == [range(5, 7), range(7, 8), range(10, 12)]
    for rows in store.missing(12, 2):
        store.write(rows, values[rows.start : rows.stop])
    assert torch.equal(store.read(11), values[:11])
