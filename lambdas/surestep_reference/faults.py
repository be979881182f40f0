"""Surestep's fault injection or, in a bundle without chaos, which lacks it, no faults."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

__all__ = ["OWN_KINDS", "faults_of"]

if TYPE_CHECKING or find_spec("surestep.faults"):
    from surestep.faults.catalog import OWN_KINDS, faults_of
else:
    OWN_KINDS = {}

    class _NoFaults:
        named = ()

        def fire(self, *kinds):
            return None

    def faults_of(ctx):
        return _NoFaults()
