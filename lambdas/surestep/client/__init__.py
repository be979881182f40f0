"""A deployed stack from Python: `Client`, and the types of its results."""

from surestep.client.client import Client
from surestep.client.results import Answered, ListedRun, Page, Run
from surestep.core.resolution import Resolution

__all__ = ["Answered", "Client", "ListedRun", "Page", "Resolution", "Run"]
