"""Has Numba compile a function as it was written, with real NumPy.

Numba reads a function's bytecode and its globals. Under the runner the bytecode has gates, and with the
drop-in `np` is not NumPy. Every function that it compiles passes through one method, which here gets a twin
instead.
"""

from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from numba.core.bytecode import FunctionIdentity

from gputensor.engine.boundary import find_tag
from gputensor.engine.hosted import replacing_arrays
from gputensor.numpy._originals import original_of
from gputensor.tensor.buffer import TensorBuffer


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(each) for each in code.co_consts if type(each) is CodeType))


def _in_numpy(value: Any, names: set[str], depth: int = 0) -> Any:
    """A global as it would be without us. Numba freezes an array's values, so a copy will do."""
    if isinstance(value, TensorBuffer):
        return value._in_numpy()
    if isinstance(value, tuple):
        is_ours = any(isinstance(each, TensorBuffer) for each in value)
        return replacing_arrays(value, lambda each: _in_numpy(each, names)) if is_ours else value
    if (original := original_of(value)) is not value or type(value) is not ModuleType or depth > 1:
        return original
    if not (changes := _changes(vars(value), names, depth + 1)):
        return value
    twin = ModuleType(value.__name__)
    vars(twin).update(vars(value) | changes)
    return twin


def _changes(variables: dict[str, Any], names: set[str], depth: int = 0) -> dict[str, Any]:
    found = {name: _in_numpy(variables[name], names, depth) for name in names & variables.keys()}
    return {name: value for name, value in found.items() if value is not variables[name]}


def _cell_in_numpy(cell: CellType, names: set[str]) -> CellType:
    try:
        value = cell.cell_contents
    except ValueError:  # it has no value yet
        return cell
    return cell if (new := _in_numpy(value, names)) is value else CellType(new)


def _twin(function: Any) -> Any:
    if type(function) is not FunctionType:
        return function
    tag = find_tag(function.__code__)
    code = function.__code__ if tag is None else tag.unit.original(tag.key)
    changes = _changes(function.__globals__, names := _names_in(code))
    if tag is None and not changes:
        return function
    cells = function.__closure__ and tuple(_cell_in_numpy(each, names) for each in function.__closure__)
    variables = function.__globals__ | changes if changes else function.__globals__
    twin = FunctionType(code, variables, function.__name__, _in_numpy(function.__defaults__, names), cells)
    for name in ("__module__", "__qualname__", "__doc__", "__kwdefaults__", "__dict__", "__annotations__"):
        setattr(twin, name, getattr(function, name))
    return twin


_from_function = FunctionIdentity.from_function.__func__
FunctionIdentity.from_function = classmethod(
    lambda cls, function: _from_function(cls, _twin(getattr(function, "py_func", function)))
)
