"""Filter a recording of a cell's membrane potential and time its spikes, with a plain SciPy script.

    python -m gputensor examples/find_spikes.py [picture.png]

The recording is matplotlib's sample `membrane.dat`. It names no sampling rate, so times are in samples.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import cbook
from scipy import signal

# The spikes are timed to this fraction of a sample.
FINER = 64
# The band of the spikes, in cycles a sample. Slow drift lies below it, and noise above.
BAND = (0.004, 0.2)


def find_spikes(recording: np.ndarray) -> tuple[np.ndarray, ...]:
    """The filtered recording, the times of its spikes, and its spectrum."""
    fine = signal.resample_poly(signal.detrend(recording.astype(float)), FINER, 1)
    filtered = signal.sosfiltfilt(signal.butter(4, BAND, "bandpass", fs=FINER, output="sos"), fine)
    is_high = filtered > 2 * filtered.std()
    times = np.flatnonzero(is_high[1:] & ~is_high[:-1]) / FINER
    envelope = np.abs(signal.hilbert(filtered))
    frequencies, power = signal.welch(filtered[::FINER], nperseg=1024)

    print(f"{len(times)} spikes, from sample {times[0]:.2f} to {times[-1]:.2f}")
    print(f"the median interval is {np.median(np.diff(times)):.2f} samples")
    print(f"the envelope reaches {envelope.max():.4f}")
    print(f"the spectrum peaks at {frequencies[np.argmax(power)]:.4f} cycles a sample")
    return filtered[::FINER], times, frequencies, power


def draw(recording: np.ndarray, found: tuple[np.ndarray, ...], path: str) -> None:
    filtered, times, frequencies, power = found
    figure, (raw, clean, spectrum) = plt.subplots(3, figsize=(10, 8), layout="constrained")
    raw.plot(recording, linewidth=0.5)
    raw.set(title="Recording")
    clean.plot(filtered, linewidth=0.5)
    clean.plot(times, np.full(len(times), filtered.max()), "|")
    clean.set(title=f"Filtered, with {len(times)} spikes", xlabel="sample")
    spectrum.semilogy(frequencies, power)
    spectrum.set(title="Spectrum", xlabel="cycles a sample")
    figure.savefig(path)


def main(path: str = "spikes.png") -> None:
    recording = np.fromfile(cbook.get_sample_data("membrane.dat", asfileobj=False), np.float32)
    draw(recording, find_spikes(recording), path)


if __name__ == "__main__":
    main(*sys.argv[1:])
