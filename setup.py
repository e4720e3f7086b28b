"""Refuses a setuptools that cannot read pyproject.toml, which has all the settings.

Ubuntu 22.04's pip lets the system's setuptools hide the one that it fetched. That would install an empty package.
"""

import sys

import setuptools

if int(setuptools.__version__.partition(".")[0]) < 77:
    sys.exit(
        f"setuptools {setuptools.__version__} is too old; first run: {sys.executable} -m pip install --upgrade pip"
    )
setuptools.setup()
