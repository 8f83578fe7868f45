"""Runs the cases of a program, which is ordinary NumPy code, and pickles what each returns or raises."""

import pickle
import sys
import traceback


def run(names, *choices):
    """Call each `case_` function with each choice of arguments. The command line may name some of them."""
    results = {}
    for name, function in list(names.items()):
        if name.startswith("case_") and name in (sys.argv[2:] or [name]):
            for arguments in choices:
                try:
                    results[name, *arguments] = pickle.dumps(function(*arguments))
                except Exception:
                    results[name, *arguments] = traceback.format_exc()
    with open(sys.argv[1], "wb") as file:
        pickle.dump(results, file)
