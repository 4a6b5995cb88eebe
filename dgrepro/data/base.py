"""What every data builder returns, and the card that describes it."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from inspect import signature
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dgrepro.parameters import Parameter, Range
from dgrepro.streams import stream

Array = NDArray[Any]

# Options that several builders share.
SIZE = Parameter("The side of an image, in pixels.", Range(1, 2048, whole=True))
ROWS = Parameter("Training examples in each domain.", Range(1, 100_000, whole=True))


class Indexed(Protocol):
    """An array, or something on disk that hands out its rows like one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> Array: ...


@dataclass(frozen=True)
class Domain:
    """A named domain: the rows of its three splits."""

    name: str
    train: Array
    validation: Array
    test: Array


@dataclass(frozen=True)
class Frozen:
    """MatchDG's augmentation: every image has one cropped copy, drawn once and kept for the whole run.

    Attributes:
        trained_on: Whether training reads the copies in place of the images. Accuracy never does.
        mirror: Whether half of the copies are flipped horizontally.
        colour: Whether their colours are jittered, and a tenth made grey.
    """

    trained_on: bool = True
    mirror: bool = True
    colour: bool = False


@dataclass(frozen=True)
class MultiDomainData:
    """Examples of all domains, ready to index.

    Attributes:
        x: uint8 images as [row, channel, height, width], or float32 features as [row, feature]. Anything
            but a NumPy array is streamed, a batch at a time.
        y: Class indices.
        classes: The number of classes.
        domains: Which rows belong to which domain and split.
        fingerprint: A hash of the source's content, the same for every seed.
        factors: What is known about each row, for probes and perfect matches: ``spurious``,
            ``true-class``, ``identity``, ``patient``.
        altered: How this copy differs from the official one, if it does.
        augmented: Whether the training domains' images are augmented, as DomainBed's photographs are.
        frozen: How each image's one augmented copy is made, if it has one.
        copies: Those copies, row for row. Training makes them; a builder leaves this out.
        without_weights: Once ``fingerprint`` covers pretrained weights too, what it was before.
        augmentation: The user's own, which replaces DomainBed's. It takes a batch and a random stream.
        categorical: If ``x`` is a raw table, with NaN for a missing value, the positions of its columns of
            codes. Training preprocesses it once it knows which domains are held out.
    """

    x: Indexed
    y: Array
    classes: int
    domains: tuple[Domain, ...]
    fingerprint: str
    factors: Mapping[str, Array] = field(default_factory=dict)
    altered: str = ""
    augmented: bool = False
    frozen: Frozen | None = None
    copies: Indexed | None = None
    without_weights: str | None = None
    augmentation: Callable[[Any, np.random.RandomState], Any] | None = None
    categorical: tuple[int, ...] | None = None


@dataclass(frozen=True)
class DataCard:
    """What is known of a data set without loading it.

    Attributes:
        name: Its name in specs and commands.
        title: Its name in tables.
        domains: Domain names, as the paper gives them.
        shape: Of one example at full size.
        classes: The number of classes.
        rows: Typical training and validation rows of one domain, for time estimates.
        build: Takes the seed and the spec's options.
        source: The download that it is made from, if it needs one.
        revision: Raise it when the builder's output changes.
        options: The builder's keyword arguments that a user may set. Their defaults are in its signature.
    """

    name: str
    title: str
    domains: tuple[str, ...]
    shape: tuple[int, ...]
    classes: int
    rows: tuple[int, int]
    build: Callable[..., MultiDomainData]
    source: str | None = None
    revision: int = 1
    options: Mapping[str, Parameter] = field(default_factory=dict)

    def default(self, option: str) -> Any:
        """Return the value that the builder uses when ``option`` is not given."""
        return signature(self.build).parameters[option].default


def holdout_domains(names: Iterable[str], rows: Iterable[Array], seed: int) -> tuple[Domain, ...]:
    """DomainBed's 80/20 split. A held-out domain is tested on its 80%, which training would have used."""
    domains = []
    for position, (name, members) in enumerate(zip(names, rows, strict=True)):
        order = members[stream(seed, position).permutation(len(members))]
        cut = int(0.2 * len(members))
        domains.append(Domain(name, train=order[cut:], validation=order[:cut], test=order[cut:]))
    return tuple(domains)


def consecutive_domains(names: Iterable[str], sizes: tuple[int, int, int]) -> tuple[Domain, ...]:
    """Domains stored one after another, each as its training, validation and test rows."""
    rows = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:2])
    return tuple(Domain(name, *(r + i * sum(sizes) for r in rows)) for i, name in enumerate(names))


def fingerprint(*arrays: Array) -> str:
    """Return a short hash of the arrays' contents."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]
