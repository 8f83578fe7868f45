"""Count the galaxies in the Hubble eXtreme Deep Field, with a plain SciPy script.

    python -m gputensor examples/count_galaxies.py [picture.png]

The photograph is NASA's, in the public domain, as scikit-image ships it.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage
from skimage import data

# How far above the sky a galaxy must stand, in standard deviations of the noise.
SIGNIFICANCE = 5


def find_galaxies(photograph: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the area of each galaxy."""
    brightness = photograph.mean(axis=2)
    sky = ndimage.gaussian_filter(ndimage.grey_opening(brightness, size=41), 20)
    light = ndimage.gaussian_filter(ndimage.median_filter(brightness, 3), 1.5) - sky
    # Most pixels are empty, so the median and the spread about it are those of the noise.
    level = np.median(light)
    noise = 1.4826 * np.median(np.abs(light - level))
    mask = ndimage.binary_opening(light > level + SIGNIFICANCE * noise, iterations=2)
    labels, count = ndimage.label(mask)
    numbers = np.arange(1, count + 1)
    centres = np.array(ndimage.center_of_mass(light, labels, numbers))
    areas, totals = ndimage.sum_labels(mask, labels, numbers), ndimage.sum_labels(light, labels, numbers)

    brightest = np.argmax(totals)
    print(f"{count} galaxies cover {mask.mean():.2%} of the sky")
    print(f"the brightest has {areas[brightest]:.0f} pixels, around {np.round(centres[brightest], 1)}")
    print(f"the emptiest place is {ndimage.distance_transform_edt(~mask).max():.1f} pixels from any")
    return centres, areas


def draw(photograph: np.ndarray, centres: np.ndarray, areas: np.ndarray, path: str) -> None:
    figure, axes = plt.subplots(figsize=(10, 9), layout="constrained")
    axes.imshow(photograph)
    axes.scatter(centres[:, 1], centres[:, 0], s=areas, facecolors="none", edgecolors="lime", linewidths=0.5)
    axes.set(title=f"{len(areas)} galaxies", xticks=[], yticks=[])
    figure.savefig(path)


def main(path: str = "galaxies.png") -> None:
    photograph = data.hubble_deep_field()
    draw(photograph, *find_galaxies(photograph), path)


if __name__ == "__main__":
    main(*sys.argv[1:])
