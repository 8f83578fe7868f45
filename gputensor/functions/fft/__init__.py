"""`np.fft`."""

# Pickles of release 0.1 look for these two here.
from gputensor.functions.fft.transforms import fftfreq as fftfreq
from gputensor.functions.fft.transforms import rfftfreq as rfftfreq
