"""Find where a patch comes from in a photograph, by normalised cross-correlation.

The same function runs on NumPy arrays and on TensorBuffers. With no arguments it uses the photograph of
Grace Hopper that matplotlib ships (US Navy, public domain), and a dimmed, noisy patch cut from it.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import cbook
from PIL import Image, ImageDraw, ImageOps

import gputensor as gt


def fast_length(n: int) -> int:
    """The least length from `n` on with no prime factor above 5, which suits every FFT."""
    while 30 ** n.bit_length() % n:
        n += 1
    return n


def find_patch(image: Any, patch: Any, k: int, topk: Callable[..., Any]) -> tuple[Any, Any, Any]:
    """The score, row and column of the k best separate matches. Both pictures are (height, width, colours).

    This is J. P. Lewis's "Fast normalized cross-correlation" (1995), with the window sums by FFT too.
    """
    image, patch = (each.transpose(2, 0, 1).astype(np.float64, order="C") for each in (image, patch))
    (_, height, width), (_, tall, wide) = image.shape, patch.shape
    size = fast_length(height), fast_length(width)

    def spectrum(planes: Any) -> Any:
        return np.fft.rfft2(planes, size)

    def windows(product: Any) -> Any:
        return np.fft.irfft2(product, size)[: height - tall + 1, : width - wide + 1]

    image, patch = image - image.mean(), patch - patch.mean()
    box = np.conj(spectrum(np.ones_like(patch[0])))
    products = windows(np.sum(spectrum(image) * np.conj(spectrum(patch)), axis=0))
    sums = windows(spectrum(image.sum(axis=0)) * box)
    squares = windows(spectrum(np.sum(image**2, axis=0)) * box)
    # The floor, a hundredth of a grey level, stops a blank window from scoring on rounding errors.
    spread = np.maximum(squares - sums**2 / patch.size, 1e-4 * patch.size)
    scores = products / np.sqrt(spread * np.sum(patch**2))

    # A match is the best score within a pixel of it, so that one peak is not reported many times.
    rows, columns = scores.shape
    framed = np.full_like(scores, -np.inf, shape=(rows + 2, columns + 2))
    framed[1:-1, 1:-1] = scores
    across = np.maximum(np.maximum(framed[:, :-2], framed[:, 1:-1]), framed[:, 2:])
    around = np.maximum(np.maximum(across[:-2], across[1:-1]), across[2:])
    best, places = topk(np.where(scores >= around, scores, -np.inf).ravel(), min(k, scores.size))
    return best, places // columns, places % columns


def numpy_topk(values: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    places = np.sort(np.argpartition(values, -k)[-k:])
    places = places[np.argsort(-values[places], kind="stable")]
    return values[places], places


def read_picture(path: Path) -> np.ndarray:
    """A picture's RGB values, the way up that a viewer shows it."""
    picture = ImageOps.exif_transpose(Image.open(path))
    if picture.mode.startswith(("I", "F")):  # more than 8 bits, which converting would clip
        values = np.nan_to_num(np.asarray(picture, np.float64), posinf=0, neginf=0)
        picture = Image.fromarray((255 * values / max(values.max(), 1e-30)).clip(0).astype(np.uint8))
    return np.asarray(picture.convert("RGB"))


def cut_patch(image: np.ndarray) -> np.ndarray:
    """A part of the image, dimmed and with noise added, so that it matches nothing exactly."""
    height, width, _ = image.shape
    part = image[height // 4 :, width * 2 // 5 :][: max(height // 8, 1), : max(width // 6, 1)]
    noise = np.random.default_rng(0).normal(0, 8, part.shape)
    return np.clip(0.7 * part + 20 + noise, 0, 255).astype(np.uint8)


def timed(run: Callable[[], Any]) -> tuple[float, list[np.ndarray]]:
    """The median milliseconds of warm runs, reading the answer included, and that answer."""
    times = []
    for _ in range(6):
        start = time.perf_counter()
        answer = [np.array(each) for each in run()]
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:]), answer


def mark(image: np.ndarray, patch: np.ndarray, matches: list[tuple[float, int, int]]) -> Image.Image:
    picture = Image.fromarray(image)
    pen = ImageDraw.Draw(picture)
    for rank, (score, row, column) in reversed(list(enumerate(matches))):
        colour, box = (
            "orange" if rank else "lime",
            (column, row, column + patch.shape[1], row + patch.shape[0]),
        )
        pen.rectangle(box, outline=colour, width=1 if rank else 3)
        pen.text((column + 5, row + 4), f"{score:.2f}", fill=colour, stroke_width=1, stroke_fill="black")
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", type=Path, help="the photograph to search")
    parser.add_argument("--patch", type=Path, help="what to look for; by default, a part of the image")
    parser.add_argument("--top", type=int, default=5, help="how many matches to mark")
    parser.add_argument("--output", type=Path, default=Path("matches.png"), help="the PNG to write")
    options = parser.parse_args()
    try:
        image = read_picture(options.image or cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
        patch = read_picture(options.patch) if options.patch else cut_patch(image)
    except OSError as error:
        parser.error(f"cannot read a picture: {error}")
    if patch.shape[0] > image.shape[0] or patch.shape[1] > image.shape[1]:
        parser.error(
            f"the patch, {patch.shape[1::-1]} pixels, does not fit in the image, {image.shape[1::-1]}"
        )
    if patch.min() == patch.max():
        parser.error("the patch is blank, so it correlates with nothing")
    if options.top < 1:
        parser.error("--top must be at least 1")
    if any(path and path.resolve() == options.output.resolve() for path in (options.image, options.patch)):
        parser.error("--output would overwrite an input")

    gt.config.fallback = "raise"
    placed = gt.asarray(image), gt.asarray(patch)
    numpy_ms, want = timed(lambda: find_patch(image, patch, options.top, numpy_topk))
    our_ms, got = timed(lambda: find_patch(*placed, options.top, gt.topk))
    with gt.profile() as profile:
        gt.synchronize(find_patch(*placed, options.top, gt.topk))

    # Rounding may order equal matches either way, so places must agree only where a score stands alone.
    np.testing.assert_allclose(got[0], want[0], rtol=0, atol=1e-6)
    more = find_patch(image, patch, options.top + 1, numpy_topk)[0]
    alone = np.isclose(want[0][:, None], more, rtol=0, atol=1e-6).sum(axis=1) == 1
    np.testing.assert_array_equal(np.array(got[1:])[:, alone], np.array(want[1:])[:, alone])

    matches = [match for match in zip(*(each.tolist() for each in got), strict=True) if match[0] > -np.inf]
    device = placed[0].device
    print(f"device:    {device.name} ({device})")
    print(f"NumPy:     {numpy_ms:.1f} ms")
    print(f"gputensor: {our_ms:.1f} ms, {numpy_ms / our_ms:.1f}x; the answers agree\n")
    print(f"{profile}\n")
    for score, row, column in matches:
        print(f"score {score:.3f} at row {row}, column {column}")
    try:
        mark(image, patch, matches).save(options.output, "PNG")
    except OSError as error:
        parser.error(f"cannot write the result: {error}")
    print(f"wrote {options.output}")


if __name__ == "__main__":
    main()
