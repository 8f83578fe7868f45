"""Which arrays run kernels after meeting a library. Each case returns what it found, and what is right."""

import collections
import dataclasses
import io

import cases
import cv2
import h5py
import numpy as np
import pandas as pd

import gputensor as gt

SHAPE = (300, 300)


def launches(x):
    with gt.profile() as profile:
        float((x * 2 + 1).sum())
    return profile.launches > 0


def case_a_large_result():
    _, encoded = cv2.imencode(".png", np.ones(SHAPE, np.uint8))
    _, mask = cv2.threshold(np.ones(SHAPE), 0, 1, cv2.THRESH_BINARY)
    with h5py.File(io.BytesIO(), "w") as file:
        file["x"] = mask
        results = cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE), mask, file["x"][:], file["x"][()]
    return [*map(launches, results)], [True] * 4


def case_a_result_that_is_small_or_kept():
    table = pd.DataFrame(np.ones(SHAPE))
    results = cv2.transpose(np.ones((3, 3))), table.to_numpy(), table.values
    return [isinstance(each, gt.TensorBuffer) for each in results], [False] * 3


def case_an_argument_comes_back_as_itself():
    canvas = np.zeros(SHAPE, np.uint8)
    return (cv2.circle(canvas, (9, 9), 3, 1) is canvas, launches(canvas)), (True, True)


def case_containers_get_their_arrays_back():
    @dataclasses.dataclass
    class Record:
        values: np.ndarray

    x = np.ones(SHAPE)
    listed, named, record = [x, x], {"x": [x]}, Record(x)
    cv2.merge(listed), pd.Series(named), pd.DataFrame([record])
    return (listed[0] is x, named["x"][0] is x, record.values is x), (True, True, True)


def case_holders_get_our_arrays():
    x, queue, results = np.ones(SHAPE), collections.deque(), []
    queue.append(x), results.append(x), results.extend(map(lambda each: each, queue))  # noqa: C417
    return [each is x for each in (*queue, *results)], [True] * 3


def case_a_callback_still_gives_the_user_our_arrays():
    def make(_):
        return np.ones(SHAPE)

    given = pd.Series([0]).map(make)[0]
    return (isinstance(given, gt.TensorBuffer), launches(make(0))), (False, True)


if __name__ == "__main__":
    cases.run(globals(), ())
