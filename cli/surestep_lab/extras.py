"""What the reference workflows offer to the generic commands. pyproject.toml points here."""

from surestep_cli.extras import Extras
from surestep_lab import samples

# Their backends are consistent at once.
WAITS = {"settle_seconds": 0}

TRIP = Extras(
    workflow="surestep_reference.trip.workflow:workflow",
    script="surestep_lab.scripts.trip:script",
    request=samples.trip,
    campaign="surestep_lab.campaigns.trip:TripCampaign",
    waits=WAITS,
)
INCIDENT = Extras(
    workflow="surestep_reference.incident.workflow:workflow",
    script="surestep_lab.scripts.incident:script",
    request=samples.incident,
    campaign="surestep_lab.campaigns.incident:IncidentCampaign",
    files="surestep_lab.incident_files:IncidentFiles",
    waits=WAITS,
)
SUPPORT = Extras(
    workflow="surestep_reference.support.sample:workflow",
    script="surestep_lab.scripts.support:script",
    request=samples.support,
    campaign="surestep_lab.campaigns.support:SupportCampaign",
    waits=WAITS,
)
