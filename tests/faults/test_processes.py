"""Forked and spawned children, and a real Ctrl-C."""

from pathlib import Path

import pytest
from injection import run_script

FORKS = """
    import gc, multiprocessing, os, pickle, sys, threading, traceback, warnings
    from gputensor.engine.lock import lock

    N = 1 << 17

    def total(values):
        result = gt.asarray(values) * 2
        return str(result.device), result

    def check_child():
        assert gt.default_device() == "host" and gt.devices() == ["host"]
        new = gt.arange(N) + 1
        assert new.device == "host" and int(new.max()) == N
        assert (small * 2).tolist() == [0, 2, 4] and (small[:, None] + new).shape == (3, N)
        assert np.histogram(small[:, None] + new, 4, (0, 8))[0].tolist() == [1, 5, 6, 9]
        assert pickle.loads(pickled).device == "host"
        for array, value in ((held["stored"], 1), (held["pending"], 2)):
            assert array.device == "host" and float(array[0]) == np.sort(array).max() == value
            assert np.array_equal(pickle.loads(pickle.dumps(array + new)), np.arange(N) + 1 + value)
            array.fill(7)
            assert (np.asarray(array) == 7).all()
        held["pending"].free(), held["stored"].free()
        held.clear()
        gc.collect()
        gt.synchronize()
        gt.memory_pool(device).release()

    def fork(leave=os._exit):
        if not (child := os.fork()):
            try:
                check_child()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            leave(0)
        statuses.append(os.waitpid(child, 0)[1])

    def keep_busy():
        x = gt.ones(N)
        while not done.is_set():
            x += 1
            np.asarray(x)

    if __name__ == "__main__":
        warnings.simplefilter("ignore", DeprecationWarning)
        device, small, statuses, done = gt.default_device(), gt.arange(3), [], threading.Event()
        held = {"stored": gt.asarray(np.ones(N))}
        pickled = pickle.dumps(held["stored"] + 1)
        held["pending"] = held["stored"] + 1
        np.histogram(gt.arange(N), 4, (0, 8))
        fork(sys.exit)
        with lock, gt.use_device(device), gt.profile():
            fork()
        busy, forking = threading.Thread(target=keep_busy), threading.Thread(target=fork)
        busy.start(), forking.start()
        fork()
        forking.join(), done.set(), busy.join()
        assert statuses == [0] * 4, statuses

        for method, expected in {"fork": "host", "spawn": str(device)}.items():
            with multiprocessing.get_context(method).Pool(1) as pool:
                ((where, result),) = pool.map(total, [held["stored"]])
            assert where == expected and result.device == device and float(result[-1]) == 2
        assert float(held["pending"][0]) == 2
"""


def test_a_forked_child_reads_every_array_on_the_host_and_a_spawned_one_has_the_device(native, tmp_path):
    run_script(FORKS, tmp_path, GPUTENSOR_DEVICE=native, GPUTENSOR_MIN_DEVICE_SIZE=None)


POOLS = """
    import multiprocessing, os, sys, warnings
    import gputensor.numpy as drop_in

    sys.path.append(os.environ["TESTS"])
    from support import make_device

    N = 1 << 17

    def begin(array):
        global given
        given = array * 2

    def read(_):
        seen = [float(array.max()) for array in (stored, pending, lent, replayed, given)]
        stored[:] = held[:] = -1  # which the parent must not see
        assert lent[0] == -1
        return seen, stored[:2]

    def in_a_pool():
        with gt.profile() as profile, multiprocessing.get_context("fork").Pool(1, begin, (stored,)) as pool:
            ((seen, part),) = pool.map(read, [0])
        assert part.tolist() == [-1, -1]
        return seen, profile.bytes_to_host // stored.nbytes

    warnings.simplefilter("ignore", DeprecationWarning)
    with gt.use_device(make_device(os.environ["VARIANT"])) as device:
        stored, lent, replayed = (drop_in.arange(float(N)) * 0 + 1 for _ in range(3))
        held = np.asarray(lent)
        with gt.CommandBuffer() as tape:
            replayed += 1
        pending = stored + 1
        downloads = 0 if device._backend.works_in_place else 1
        assert in_a_pool() == ([1, 2, 1, 2, 2], 3 * downloads)
        assert in_a_pool() == ([1, 2, 1, 2, 2], 0)
        stored += 2
        held[5] = 4
        tape.run()
        assert in_a_pool() == ([3, 2, 4, 3, 6], 2 * downloads)
"""


@pytest.mark.parametrize("variant", ["native", "gpu-shaped"])
def test_a_pools_workers_see_current_values_and_a_gpu_downloads_only_what_has_changed(variant, tmp_path):
    run_script(
        POOLS, tmp_path, TESTS=Path(__file__).parents[1], VARIANT=variant, GPUTENSOR_MIN_DEVICE_SIZE=None
    )


def test_a_child_forked_before_opencl_starts_uses_the_device(native, tmp_path):
    source = """
        import os
        small = gt.ones(3) + 1
        if not os.fork():
            large = small[0] * gt.ones(1 << 17)
            print(large.device.kind != "host", float(large[-1]))
        else:
            os.wait()
    """
    printed, _ = run_script(source, tmp_path, GPUTENSOR_DEVICE=None, GPUTENSOR_MIN_DEVICE_SIZE=None)
    assert printed == "True 2.0\n"


def test_ctrl_c_ends_a_wait_for_the_device(native, tmp_path):
    # The queue is held up until after the interrupt, so a wait that ignored it would never end.
    source = """
        import os, signal, threading
        import pyopencl as cl

        signal.signal(signal.SIGINT, signal.default_int_handler)
        queue, n = gt.default_device().queue, 1 << 19
        waits = [np.asarray, gt.synchronize, lambda x: x.upload(np.zeros(x.size)), np.sort]
        for step, wait in enumerate(waits):
            x = gt.asarray(np.ones(n + step))
            wait(x.copy()[1:])
            gate = cl.UserEvent(queue.context)
            cl.enqueue_barrier(queue, wait_for=[gate])
            x += 1
            try:
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                wait(x)
                threading.Event().wait(60)  # on a GPU, a sort has nothing to wait for
            except KeyboardInterrupt:
                gate.set_status(cl.command_execution_status.COMPLETE)
            print(set(np.asarray(x).tolist()))
    """
    assert run_script(source, tmp_path)[0] == "{2.0}\n" * 4
