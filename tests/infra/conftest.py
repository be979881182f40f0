import platform
import sys
from unittest.mock import patch

import pytest

from support import ROOT
from surestep_cdk.bundle import HOST_PYTHON, Bundle

REFERENCE = ROOT / "lambdas/surestep_reference"


@pytest.fixture(scope="session")
def host_bundle(tmp_path_factory):
    """The deployed bundle's pins and code, with the binaries that this machine can load."""
    if sys.platform != "linux":
        pytest.skip("a bundle holds Linux wheels")
    target = tmp_path_factory.mktemp("host-bundle")
    with patch("compileall.compile_dir"):  # It takes longer than the imports that it speeds up.
        Bundle(
            REFERENCE,
            REFERENCE / "requirements.txt",
            python=HOST_PYTHON,
            machine=platform.machine(),
            source_is_package=True,
            chaos=True,
        ).build(target)
    return target
