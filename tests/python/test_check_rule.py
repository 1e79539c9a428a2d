"""The rule, on made-up detections whose errors are known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from detrt.detection.signatures import Detections
from detrt.parity.evidence import BOXES, SCORES, Evidence, ImageEvidence, Slot
from detrt.parity.gate import Gate
from detrt.parity.pairing import iou, pair
from detrt.parity.plan import engine_rounds, graph_rounds
from detrt.shapes import BatchRange

IMAGES, QUERIES, CLASSES = 32, 60, 20


def detections(rng):
    """Three confident detections and many weak ones, as labelled rows."""
    centres, sides = rng.random((QUERIES, 2)), np.exp(rng.uniform(np.log(0.02), np.log(0.6), (QUERIES, 1)))
    scores = np.concatenate([rng.uniform(0.82, 0.95, 3), rng.uniform(0.02, 0.2, QUERIES - 3)])
    labels = rng.integers(CLASSES, size=QUERIES) * 1.0
    return Detections(np.hstack([centres - sides / 2, centres + sides / 2]), scores[:, None], labels)


def shaken(found, rng, share):
    boxes = found.boxes + rng.normal(0, share, found.boxes.shape) * (found.boxes[:, 2:3] - found.boxes[:, :1])
    return replace(found, boxes=boxes, scores=expit(logit(found.scores) + rng.normal(0, 5 * share, found.scores.shape)))


def evidence(originals, results):
    tables = list(map(pair, originals, results))
    errors = [{BOXES: pairs.box_errors(), SCORES: pairs.score_errors()} for pairs in tables]
    return Evidence.of([ImageEvidence(Slot(n, 1, 0), tables[n], errors[n], {}) for n in range(len(tables))])


def decide(damage=lambda found, number: found, error=1e-3, noise=1e-3, **settings):
    rng = np.random.default_rng(0)
    originals = [detections(rng) for _ in range(IMAGES)]
    gate = Gate("fp16", evidence(originals, [shaken(found, rng, noise) for found in originals]), **settings)
    results = [damage(shaken(found, rng, error), number) for number, found in enumerate(originals)]
    return gate.decide([evidence(originals, results)])


def losing(choose):
    return lambda found, number: replace(found, scores=np.where(choose(found, number)[:, None], 0, found.scores))


def shift_small(found, _):
    return replace(found, boxes=found.boxes + 0.003 * (found.boxes[:, 2:3] - found.boxes[:, :1] < 0.03))


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (shift_small, "with a size under 0.031 of the image"),
        (losing(lambda found, _: found.boxes[:, 1] + found.boxes[:, 3] > 1.9), "centred 88% to 100% from the top"),
        (losing(lambda found, _: (found.labels == 7) & (found.scores[:, 0] < 0.2)), "of class 7"),
        (losing(lambda found, number: np.full(QUERIES, number == 4)), "in image 5"),
        (losing(lambda found, _: np.abs(found.scores[:, 0] - 0.15) < 0.02), "with a score from 0.1 to 0.25"),
        (losing(lambda _, number: (np.arange(QUERIES) == 0) & (number == 9)), "1 of 96 detections scoring 0.8 or more"),
    ],
)
def test_a_fault_in_a_few_detections_fails_and_its_group_is_named(damage, named):
    failures = [failure.text for failure in decide(damage).failures]
    assert any(named in failure for failure in failures), failures


def test_the_limits_follow_the_models_own_noise():
    assert not decide().failures
    assert decide(error=0.03).failures
    assert not decide(error=0.03, noise=0.03).failures
    assert decide(error=0.2, noise=0.03).failures


@pytest.mark.parametrize("error", [0.001, 0.003, 0.006, 0.01, 0.03])
def test_a_total_fails_exactly_when_it_is_over_the_limit_beside_it(error):
    decision = decide(error=error)
    assert not any(count.wrong > count.limit for count in decision.totals) or decision.failures
    for failure in decision.failures:
        assert int(failure.text.split()[0]) > int(failure.text.rpartition(" ")[2].rstrip(")"))
    assert bool(decision.failures) == (error >= 0.006)


def test_the_estimated_loss_grows_with_the_damage_and_a_limit_on_it_accepts_or_tightens():
    losses = [decide(error=error).loss.estimated for error in (0, 0.002, 0.01, 0.05)]
    assert 0 == losses[0] < losses[1] < 0.5 < losses[2] < losses[3]
    accepted = decide(error=0.01, max_loss=losses[2] + 0.1)
    assert (accepted.failures, bool(accepted.loss.accepted)) == ([], True)
    for error, limit in ((0.01, losses[2] - 0.1), (0.002, losses[1] / 2)):
        assert f"AP points are lost (limit {limit:g})" in decide(error=error, max_loss=limit).failures[0].text


@given(st.integers(0, 2**32 - 1), st.integers(0, 3))
def test_order_does_not_matter_and_lost_detections_are_counted(seed, lost):
    rng = np.random.default_rng(seed)
    original = detections(rng)
    order = rng.permutation(np.arange(lost, QUERIES))
    pairs = pair(original, Detections(original.boxes[order], original.scores[order], original.labels[order]))
    assert sorted(pairs.expected_row[~pairs.is_paired]) == list(range(lost))
    assert np.array_equal(order[pairs.actual_row[pairs.is_paired]], pairs.expected_row[pairs.is_paired])


def test_iou_takes_empty_inverted_and_infinite_boxes():
    boxes = np.array([[0.1, 0.1, 0.3, 0.3], [0.3, 0.1, 0.1, 0.3], [0.5, 0.5, 0.5, 0.5], [0, 0, np.inf, np.nan]])
    np.testing.assert_allclose(iou(boxes[:, None], boxes), np.diag([1, 1, 1, 0]), atol=0.01)


@pytest.mark.parametrize(
    ("batch", "engine", "graph"),
    [
        (BatchRange(1, 1, 1), [1], [1]),
        (BatchRange(2, 4, 6), [4, 2, 3, 5, 6], [2, 3, 4, 5, 6]),
        (BatchRange(7, 24, 40), [24, 7, 8, 9, 16, 17, 32, 33, 40], [7, 8, 24, 40]),
    ],
)
def test_every_batch_size_up_to_8_runs_and_each_round_holds_every_image(batch, engine, graph):
    (graph_round,), rounds = graph_rounds(batch, IMAGES), engine_rounds(batch, IMAGES)
    assert [{len(images) for images in batches} for batches in rounds] == [{size} for size in engine]
    assert sorted({len(images) for images in graph_round}) == graph
    assert all(set(np.concatenate(batches)) == set(range(IMAGES)) for batches in (graph_round, *rounds))


def test_the_best_scores_of_a_crowded_image_lack_nothing():
    rng = np.random.default_rng(0)
    corners = rng.random((40, 2))
    table = Detections(np.hstack([corners, corners + 0.1]), rng.uniform(0.3, 0.99, (40, 1)) ** [1, 1.2, 1.4])
    assert pair(table, table.ranked(40)).is_paired.all()
    listed = table.ranked(40)
    assert not pair(table, Detections(listed.boxes[1:], listed.scores[1:], listed.labels[1:])).is_paired.all()
