"""Networks, by the name that a spec gives them."""

from collections.abc import Callable

from dgrepro.errors import check_name
from dgrepro.models.base import Network
from dgrepro.models.small import mnist_cnn, slab_mlp
from dgrepro.spec import Part

__all__ = ["Network", "network"]

NETWORKS: dict[str, Callable[..., Network]] = {"mnist-cnn": mnist_cnn, "slab-mlp": slab_mlp}


def network(model: Part) -> Network:
    return NETWORKS[check_name(model.name, NETWORKS, "model")](**model.options)
