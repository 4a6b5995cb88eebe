"""Generated images with a real data set's domains, for the ``smoke`` scale. Never a finding."""

import numpy as np

from dgrepro.data.base import DataCard, Dataset, holdout_domains
from dgrepro.streams import stream


def stand_in(card: DataCard, seed: int, rows: int, size: int) -> Dataset:
    """A noisy pattern for each class, and a bright top row whose link to the label weakens by domain."""
    rng = stream(seed, "data")
    classes, count = min(card.classes, 3), len(card.domains)
    domain = np.repeat(np.arange(count), rows)
    y = rng.randint(classes, size=len(domain)).astype(np.int64)
    spurious = (y % 2) ^ (rng.random_sample(len(y)) < np.linspace(0.1, 0.9, count)[domain])
    patterns = rng.uniform(0, 160, (classes, card.shape[0], size, size))
    x = patterns[y] + rng.uniform(0, 95, (len(y), *patterns.shape[1:]))
    x[:, :, 0] = 255 * spurious[:, None, None]
    domains = holdout_domains(card.domains, np.split(np.arange(len(y)), count), seed)
    factors = {"spurious": spurious, "true-class": y}
    return Dataset(x.astype(np.uint8), y, classes, domains, "generated", factors, "a generated stand-in")
