"""A script that installs conda packages. Arguments: CHANNEL DIRECTORY PACKAGE..."""

import asyncio
import os
import sys

import rattler


async def download_packages(channel: str, directory: str, *packages: str) -> None:
    records = await rattler.solve([channel], packages, virtual_packages=rattler.VirtualPackage.detect())
    package_names = {record.name.normalized for record in records}
    await rattler.install(records, directory, reinstall_packages=package_names, show_progress=False)


if __name__ == "__main__":
    exit_code = 0
    try:
        asyncio.run(download_packages(*sys.argv[1:]))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        exit_code = 1
    # rattler's threads may still call into Python while the interpreter shuts down.
    os._exit(exit_code)
