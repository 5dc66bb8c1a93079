"""Installs the conda-forge packages argv[1] into argv[2]/env."""

import asyncio
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def main(spec: str, directory: Path) -> None:
    gateway = Gateway(cache_dir=directory / "index")
    system = VirtualPackage.detect()
    specs = spec.split()
    records = await solve(["conda-forge"], specs, gateway=gateway, virtual_packages=system)
    await install(records, directory / "env", cache_dir=directory / "packages", show_progress=False)


asyncio.run(main(sys.argv[1], Path(sys.argv[2])))
