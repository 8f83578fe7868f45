"""Pickles that users have kept still open, and new ones name nothing that can move."""

import importlib
import operator
import pickle
import pickletools
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pickled
import pytest
from support import make_device

import gputensor as gt
from gputensor.namespace import old_modules

FIXTURE = Path(__file__).with_name("fixtures") / "format_1_types.pickle"
KEPT = pickle.loads(FIXTURE.read_bytes())
PUBLIC = {f"gputensor{suffix}" for suffix in pickled.MODULES}
instances = cache(pickled.instances)


def our_names_in(content):
    """The module and name of each class or function of ours that a pickle's opcodes look up."""
    found, strings, memo, last = set(), [], [], None
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name == "MEMOIZE":
            memo.append(last)
        elif opcode.name == "STACK_GLOBAL":
            found.add(tuple(strings[-2:]))
        elif opcode.name != "FRAME":
            strings.append(last := memo[argument] if opcode.name.endswith("GET") else argument)
    return {(module, name) for module, name in found if module.partition(".")[0] == "gputensor"}


def run(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def _first_element_set(kernel):
    kernel(x := gt.zeros(2, "f4"), global_size=1)
    return x.tolist()


def _next_parameters(optimiser):
    copy = pickle.loads(pickle.dumps(optimiser))
    return [np.round(p.detach().download(), 9).tolist() for p in pickled.trained(copy, 2).params]


def _next_draws(generator):
    return pickle.loads(pickle.dumps(generator)).random(3).tolist()


# What to compare of each instance, where its repr does not say enough.
USES = {
    "lost gradient": lambda error: ("gradient would be lost" in str(error), error.args),
    "flags": lambda flags: (flags.c_contiguous, flags.f_contiguous, flags.writeable),
    "bound method": lambda method: method(),
    "bit_generator": lambda stream: stream.state,
    "ElementwiseKernel": lambda kernel: repr(kernel(gt.arange(3.0), 2)),
    "RawKernel": _first_element_set,
    "Fft1dPlan": lambda plan: plan(np.ones(4)).tolist(),
    "CommandBuffer": type,
    "config": lambda config: (config.requires_grad, config.scalars),
    "Profile": lambda profile: (profile.launches > 0, "total" in str(profile)),
    "vectorize": lambda function: function(gt.asarray([-1, 2])).tolist(),
    "mgrid": lambda grid: repr(grid[:2, :3]),
    "ogrid": lambda grid: repr(grid[:2, :3]),
    "c_": lambda joiner: joiner[[1, 2], [3, 4]].tolist(),
    "namespace info": lambda info: info.default_dtypes(),
    **dict.fromkeys(["SGD", "Adam", "Adam on the host"], _next_parameters),
    **dict.fromkeys(["DeviceGenerator", "DeviceGenerator on the host"], _next_draws),
    **dict.fromkeys(["Generator", "RandomState"], _next_draws),
}


@pytest.mark.parametrize("key", KEPT["instances"])
def test_a_kept_instance_works_like_a_new_one(key):
    new, use = instances()[key], USES.get(key, repr)
    for content in (KEPT["instances"][key], pickle.dumps(new)):
        opened = pickle.loads(content)
        assert type(opened) is type(new)
        assert use(opened) == use(new)


def test_a_kept_class_or_function_opens_as_the_public_one():
    for path, content in KEPT["names"].items():
        module, name = path.split(":")
        assert pickle.loads(content) is operator.attrgetter(name)(importlib.import_module(module)), path


def test_new_pickles_name_only_public_modules():
    for key, value in {**pickled.names(), **instances()}.items():
        assert {module for module, _ in our_names_in(pickle.dumps(value, 4))} <= PUBLIC, key


@pytest.mark.parametrize(
    "making",
    [
        "from gputensor.random import DeviceGenerator as G; made = G(1), G(1).random(3).topk(1)",
        "from gputensor.fft import fftfreq; made = fftfreq, fftfreq(4).topk(1)",
        "from gputensor.nn import relu; made = relu, relu([1.0]).topk(1)",
        "from gputensor.lib.stride_tricks import as_strided as made",
    ],
)
def test_names_are_public_whichever_module_is_imported_first(making, tmp_path):
    path = tmp_path / "made.pickle"
    run(f"{making}; import pickle; open({str(path)!r}, 'wb').write(pickle.dumps(made, 4))")
    assert {module for module, _ in our_names_in(path.read_bytes())} <= PUBLIC


def test_the_table_has_every_internal_name_that_was_kept():
    for content in (*KEPT["names"].values(), *KEPT["instances"].values()):
        for module, name in our_names_in(content):
            if module not in PUBLIC:
                listed = [each.partition("=")[0] for each in old_modules.MOVED[module][1].split()]
                assert name.partition(".")[0] in listed, module


@pytest.mark.parametrize("key", ["TopKResult", "DeviceGenerator", "Adam", "config"])
def test_a_kept_pickle_opens_in_a_process_that_has_imported_nothing(key):
    run(f"import pickle; pickle.loads({KEPT['instances'][key]!r})")


def test_kept_pickles_open_once_the_old_files_are_gone():
    """The code is loaded, and then Python is made to forget each old module, and where its files are."""
    run(f"""
import pickle, sys, gputensor as gt
from gputensor.namespace import old_modules

for name in {sorted(PUBLIC)}:
    __import__(name)
gt.devices()
old = {{*old_modules.MOVED, *(name.rpartition(".")[0] for name in old_modules.MOVED)}} - {{"gputensor.nn"}}
for name in old:
    sys.modules.pop(name, None)
gt.__path__[:] = gt.nn.__path__[:] = []
sys.meta_path[:] = [each for each in sys.meta_path if "editable" not in repr(each).lower()]
for pickles in pickle.load(open({str(FIXTURE)!r}, "rb")).values():
    for content in pickles.values():
        pickle.loads(content)
assert all(isinstance(sys.modules[name].__loader__, old_modules.Finder) for name in old)
""")


def test_a_device_pickles_as_its_name(native):
    for device in (native, gt.devices()[-1]):
        assert pickle.loads(pickle.dumps(device)) is device
    with pytest.raises(TypeError, match="no name selects it"):
        pickle.dumps(make_device("wide"))
