"""A script that runs `python -m PACKAGE COMMAND` for each COMMAND, and prints a JSON list of their outputs.

One process runs them all, because importing Django takes longer than any of the commands.
"""

import contextlib
import io
import json
import runpy
import sys


def capture_output(package, command):
    sys.argv = [package, *command.split()]
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        runpy.run_module(package, run_name="__main__")
    return output.getvalue()


if __name__ == "__main__":
    package, *commands = sys.argv[1:]
    print(json.dumps([capture_output(package, command) for command in commands]))
