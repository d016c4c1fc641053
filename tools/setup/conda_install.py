"""Installs conda-forge packages. Usage: conda_install.py DIRECTORY SPECIFICATION..."""

import asyncio
import os
import sys

import rattler


async def install(directory: str, specifications: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"], specifications, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, directory, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))
    # rattler's worker threads can abort an interpreter that is shutting down in the usual way.
    os._exit(0)
