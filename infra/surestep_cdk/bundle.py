"""Builds the Lambda bundle from wheels alone, so that synth needs no Docker."""

import compileall
import hashlib
import py_compile
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jsii
from aws_cdk import BundlingOptions, ILocalBundling
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

import surestep
from surestep_cdk.imports import missing_import
from surestep_cdk.settings import SettingsError

RUNTIME = lambda_.Runtime.PYTHON_3_13
HOST_PYTHON = "{}.{}".format(*sys.version_info)
PACKAGE = Path(surestep.__file__).parent
FAULTS = PACKAGE / "faults"
PINS = Path(__file__).with_name("bundle-requirements.txt")
MAX_UNZIPPED_BYTES = 250 * 2**20
ELF_MACHINES = {"aarch64": 183, "x86_64": 62}


@dataclass(frozen=True)
class Bundle:
    """Surestep and its pinned dependencies, with a project's own code and requirements."""

    source: Path | None = None
    requirements: Path | None = None
    python: str = "3.13"
    machine: str = "aarch64"
    source_is_package: bool = False
    chaos: bool = False
    """Whether it holds the fault injection."""

    def code(self, scope: Construct) -> lambda_.Code:
        """Built here and now, unless this synth skips bundling or cdk.out has it already."""
        digest = hashlib.sha256(f"{self.python} {self.machine} {self._compiles}".encode())
        for name, path in [*self._files(), *((Path(), p) for p in self._requirement_files())]:
            digest.update(name.as_posix().encode() + hashlib.sha256(path.read_bytes()).digest())
        builder = _Builder(self)
        code = lambda_.Code.from_asset(
            str(self.import_root or PACKAGE.parent),
            asset_hash=digest.hexdigest(),
            # The image is never used: the local build succeeds or raises.
            bundling=BundlingOptions(image=RUNTIME.bundling_image, local=builder),
        )
        try:
            code.bind(scope)
        except RuntimeError as wrapped:
            # An error that has been through CDK's Node process has lost its type.
            raise builder.problem or wrapped from None
        return code

    def build(self, target: Path) -> None:
        self._install(target)
        for name, path in self._files():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target / name)
        if self._compiles:
            # Lambda's disk is read-only, so without these every cold start compiles again.
            unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
            compileall.compile_dir(target, quiet=2, invalidation_mode=unchecked)
        # Lambda runs as another user, and the umask may have kept that user out.
        for path in (target, *target.rglob("*")):
            path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
        self.check(target)

    def check(self, target: Path) -> None:
        """Fail at synth, not at the first invocation."""
        for binary in target.rglob("*.so"):
            with binary.open("rb") as opened:
                header = opened.read(20)
            tag = re.search(r"\.cpython-(\d+)", binary.name)
            if (
                header[:4] != b"\x7fELF"
                or header[18] != ELF_MACHINES[self.machine]
                or (tag and tag[1] != self.python.replace(".", ""))
            ):
                raise SettingsError(
                    f"{binary.relative_to(target)} was not built for Python {self.python} on "
                    f"{self.machine} Linux. List its package in the requirements file instead."
                )
        for name, file in self._files():
            if not file.is_relative_to(PACKAGE) and (package := missing_import(file, target)):
                raise SettingsError(
                    f"{name} imports {package}, which the bundle does not hold. Add its package "
                    "to the requirements.txt of the Lambda code, or import it within a try."
                )
        if sum(path.stat().st_size for path in target.rglob("*")) > MAX_UNZIPPED_BYTES:
            raise SettingsError("The bundle is over Lambda's 250 MB. Drop a requirement.")

    @property
    def import_root(self) -> Path | None:
        """The folder from which the project's code is imported."""
        return self.source.parent if self.source and self.source_is_package else self.source

    @property
    def _compiles(self) -> bool:
        return self.python == HOST_PYTHON

    def _requirement_files(self) -> list[Path]:
        return [PINS, self.requirements] if self.requirements else [PINS]

    def _files(self) -> Iterator[tuple[Path, Path]]:
        roots = [(PACKAGE.parent, PACKAGE)]
        if self.source and self.import_root:
            roots.append((self.import_root, self.source))
        for base, root in roots:
            for path in sorted(root.rglob("*")):
                name = path.relative_to(base)
                # Dot files stay out: that is where people keep secrets and virtual environments.
                hidden = any(part.startswith((".", "__pycache__")) for part in name.parts)
                wanted = self.chaos or not path.is_relative_to(FAULTS)
                if path.is_file() and wanted and not hidden:
                    yield name, path

    def _install(self, target: Path) -> None:
        # Lambda's Amazon Linux 2023 has glibc 2.34.
        platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 35))]
        command = [
            *(sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"),
            *("--only-binary=:all:", f"--python-version={self.python}", f"--target={target}"),
            *(f"--platform={platform}_{self.machine}" for platform in platforms),
            *(f"--requirement={file}" for file in self._requirement_files()),
            *([] if self.requirements else ["--no-deps"]),
        ]
        pip = subprocess.run(command, capture_output=True, text=True)
        if pip.returncode:
            raise SettingsError(f"pip could not build the Lambda bundle:\n{pip.stderr[-2000:]}")
        shutil.rmtree(target / "bin", ignore_errors=True)


@jsii.implements(ILocalBundling)
class _Builder:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.problem: SettingsError | None = None

    def try_bundle(self, output_dir: str, *args: Any, **options: Any) -> bool:
        try:
            self.bundle.build(Path(output_dir))
        except SettingsError as problem:
            self.problem = problem
            raise
        return True
