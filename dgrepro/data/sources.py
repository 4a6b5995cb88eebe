"""Whether a data set's files are here."""

from dgrepro.data import mnist
from dgrepro.errors import UsageError
from dgrepro.paths import data_root


def check_source(name: str) -> None:
    """Refuse, naming the command that fetches it, if the download ``name`` is not in the data folder."""
    folder = data_root() / "MNIST" / "raw"
    if not all((folder / file).is_file() for file in mnist.FILES):
        raise UsageError(f"MNIST is not in {folder}. Fetch it with: dgrepro data get {name}")
