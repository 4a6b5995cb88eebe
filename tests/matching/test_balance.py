import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dgrepro import UsageError
from dgrepro.matching.balance import balanced_counts, find_partners, inclusion_probabilities, to_unit_length
from dgrepro.matching.samplers import per_domain, with_partners


def test_a_partner_is_the_nearest_of_another_class_in_the_same_domain():
    z = torch.tensor([[0.0], [0.1], [1.0], [5.0], [0.01], [9.0]])
    y, domain = np.array([0, 0, 1, 2, 1, 0]), np.array([0, 0, 0, 0, 1, 1])
    assert list(find_partners(z, y, domain)) == [2, 2, 1, 2, 5, 4]


@pytest.mark.parametrize(("unit_length", "partner"), [(True, 1), (False, 2)])
def test_unit_length_matches_by_direction(unit_length, partner):
    z = torch.tensor([[1.0, 0], [9, 0], [1, 1]])
    assert (
        find_partners(to_unit_length(z) if unit_length else z, np.array([0, 1, 1]), np.zeros(3, int))[0]
        == partner
    )


def test_a_domain_of_one_class_is_refused():
    with pytest.raises(UsageError, match="two classes"):
        find_partners(torch.eye(4), np.array([0, 1, 1, 1]), np.array([0, 0, 1, 1]))


def test_inclusion_probabilities_worked_by_hand():
    # Shares of 80:20 give odds 1/4 and 4, so chances 1/16 and 1, and a partner rate of 1/4.
    # The even domain has rate 1, and is scaled down to that.
    y, domain = np.repeat([0, 1, 0, 1], [8, 2, 5, 5]), np.repeat([0, 1], 10)
    assert inclusion_probabilities(y, domain) == pytest.approx(np.array([[1 / 16, 1], [1 / 4, 1 / 4]]))


@settings(derandomize=True)
@given(st.lists(st.integers(1, 50), min_size=2, max_size=6))
def test_theorem_3_keeps_the_class_shares(counts):
    y = np.repeat(np.arange(len(counts)), counts)
    shares = np.array(counts) / len(y)
    (chance,) = inclusion_probabilities(y, np.zeros_like(y))
    # The theorem's assumption: a partner's class follows the shares of the other classes.
    partner_class = (1 - np.eye(len(counts))) * shares / (1 - shares[:, None])
    batch = shares + (shares * chance) @ partner_class
    assert batch / batch.sum() == pytest.approx(shares)


def test_a_class_that_a_domain_lacks_gives_no_nan():
    y, domain = np.array([0, 1, 2, 0, 1]), np.array([0, 0, 0, 1, 1])
    assert inclusion_probabilities(y, domain).tolist() == [[1, 1, 1], [1, 1, 0]]


def test_balanced_validation_scores_a_colour_rule_at_chance():
    rng = np.random.RandomState(0)
    y = rng.randint(2, size=1000)
    colour = y ^ (rng.rand(1000) < 0.1)
    z = torch.tensor(np.c_[10 * colour, rng.rand(1000)])
    counts = balanced_counts(find_partners(z, y, np.zeros_like(y)), np.ones(1000), rng)
    assert counts.sum() == 2000
    assert np.average(colour == y, weights=counts) == 0.5


def test_batches_hold_each_domains_anchors_and_then_their_partners():
    rng = np.random.RandomState(0)
    domain, partners, chance = np.array([0, 0, 1, 1]), np.array([1, 0, 3, 2]), np.array([1, 0, 0.25, 0.25])
    plan = with_partners(per_domain(domain, 50, 40, rng), partners, chance, 0.6, rng)
    index, weight = (
        np.stack([getattr(rows, n) for rows in plan]).reshape(40, 2, 2, 50) for n in ("index", "weight")
    )
    anchors, partner_weight = index[:, :, 0], weight[:, :, 1]

    assert {rows.anchors for rows in plan} == {100}
    assert (domain[index] == np.arange(2)[:, None, None]).all()
    assert (index[:, :, 1] == partners[anchors]).all()
    assert (weight[:, :, 0] == 1).all()
    assert [partner_weight[anchors == row].mean() for row in range(4)] == pytest.approx(
        0.6 * chance, abs=0.02
    )
