import numpy as np
import pytest
import torch
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms import functional as reference

from dgrepro.training import augment

IMAGES = torch.rand(6, 3, 16, 16, generator=torch.Generator().manual_seed(0))
IMAGES[:, :, 0] = 0.5  # grey has no hue
AMOUNTS = torch.linspace(-0.3, 0.3, 6)


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
def test_each_colour_change_is_torchvisions_with_an_amount_for_each_image(name):
    adjust, neutral = getattr(reference, f"adjust_{name}"), name != "hue"
    expected = torch.stack([adjust(x, neutral + a) for x, a in zip(IMAGES, AMOUNTS.tolist(), strict=True)])
    torch.testing.assert_close(getattr(augment, name)(IMAGES, AMOUNTS.view(-1, 1, 1, 1)), expected)


@pytest.mark.parametrize("mirror", [1, -1])
def test_a_window_is_torchvisions_resized_crop(mirror):
    # 12 columns from the second, and 14 rows from the third.
    window = torch.tensor([[mirror * 12 / 16, 0, -2 / 16], [0, 14 / 16, 2 / 16]]).expand(6, 2, 3)
    expected = reference.resized_crop(IMAGES, 2, 1, 14, 12, [16, 16])
    expected = expected.flip(3) if mirror < 0 else expected
    inner = ..., slice(1, -1), slice(1, -1)  # the edge blends with the pixels beyond the window
    torch.testing.assert_close(augment.resample(IMAGES, window)[inner], expected[inner])


def test_windows_are_spread_like_torchvisions():
    torch.manual_seed(0)
    image = torch.empty(1, 224, 224)
    crops = np.array([RandomResizedCrop.get_params(image, (0.7, 1), (3 / 4, 4 / 3)) for _ in range(1500)])
    windows = augment.draw_windows(5000, np.random.RandomState(0))
    width, height = abs(windows[:, 0, 0]), windows[:, 1, 1]
    left, top = (1 + windows[:, 0, 2] - width) / 2, (1 + windows[:, 1, 2] - height) / 2
    quantiles = [0, 0.25, 0.5, 0.75]
    ours = np.quantile([top, left, height, width], quantiles, axis=1)
    assert ours == pytest.approx(np.quantile(crops / 224, quantiles, axis=0), abs=0.01)
    assert np.mean(windows[:, 0, 0] < 0) == pytest.approx(0.5, abs=0.03)


def test_copies_of_an_image_differ_a_tenth_turn_grey_and_the_stream_decides_all():
    copies = IMAGES[:1].repeat(500, 1, 1, 1)
    first, again = (augment.augment(copies, np.random.RandomState(0)) for _ in range(2))
    assert torch.equal(first, again)
    assert torch.equal(copies[-1], IMAGES[0])
    assert len(first.flatten(1).sum(1).unique()) > 490
    assert 0 <= first.min() <= first.max() <= 1
    assert (first.std(1).amax((1, 2)) < 1e-6).float().mean() == pytest.approx(0.1, abs=0.04)
