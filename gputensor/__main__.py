"""`python -m gputensor`: run a program with `gputensor.numpy` in place of NumPy, or look at the devices."""

import argparse
import gc
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from gputensor.engine import spares
from gputensor.runner import script
from gputensor.runner.session import Session
from gputensor.runner.user_code import as_choices


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m gputensor",
        usage="%(prog)s [options] (script.py | -m module | -c command) [arguments ...]\n"
        "       %(prog)s --info | --check",
        description="Run an unedited NumPy program on an OpenCL device. The program, and every module that "
        "is not installed, gets gputensor.numpy when it imports numpy. Installed libraries keep the real "
        "NumPy, and see only real ndarrays.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--info", action="store_true", help="list the devices, why any is unusable, and how to get a driver"
    )
    parser.add_argument(
        "--check", action="store_true", help="check every kernel against NumPy on the default device"
    )
    parser.add_argument(
        "--profile", action="store_true", help="print which lines cost time, transfers and fallbacks"
    )
    for name, verb in (("include", "treat"), ("exclude", "do not treat")):
        explanation = f"{verb} this module or folder as the program's own; may be repeated"
        parser.add_argument(f"--{name}", action="append", default=[], metavar="NAME", help=explanation)
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("-m", dest="module", help="run a module, as python -m does")
    kind.add_argument("-c", dest="command", help="run a line of code, as python -c does")
    parser.add_argument("script", nargs="?", help="a file, or a folder with a __main__.py")
    return parser


def _own_arguments(arguments: list[str]) -> int:
    """How many arguments are ours. All that follow the program's name are the program's."""
    for place, argument in enumerate(arguments):
        if arguments[place - 1 : place] in (["--include"], ["--exclude"]):
            continue
        if argument in ("-m", "-c", "--"):
            return place + 2
        if argument.startswith(("-m", "-c")) or not argument.startswith("-"):
            return place + 1
    return len(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser, count = _parser(), _own_arguments(arguments)
    options, rest = parser.parse_args(arguments[:count]), arguments[count:]
    if options.info:
        from gputensor.runner.info import print_info

        print_info()
        return 0
    if options.check:
        from gputensor.runner.info import print_check

        return 0 if print_check() else 1
    try:
        include, exclude = as_choices(options.include), as_choices(options.exclude)
    except ValueError as error:
        parser.error(str(error))
    if options.module is not None:
        program = script.module(options.module, rest)
    elif options.command is not None:
        program = script.command(options.command, rest)
    elif options.script is None:
        parser.error("nothing to do; name a script, or try --info")
    else:
        try:
            program = script.script(options.script, rest)
        except OSError as error:
            reason = f"[Errno {error.errno}] {error.strerror}"
            parser.exit(2, f"{sys.orig_argv[0]}: can't open file {error.filename!r}: {reason}\n")
    user = program.user._replace(include=(*program.user.include, *include), exclude=exclude)
    Session(user)  # left open, for threads and exit handlers that outlive the main module
    spares.use_throughout()
    if options.profile:
        from gputensor.runner.line_profile import printed_profile
    try:
        with printed_profile(user.folder) if options.profile else nullcontext():
            program.run()
    except SystemExit:
        raise
    except BaseException:
        script.hide_runner_from_traceback()
        raise
    return 0


if __name__ == "__main__":
    gc.freeze()  # or every full collection, and the exit, would walk through all that we have imported
    if status := main():
        sys.exit(status)
