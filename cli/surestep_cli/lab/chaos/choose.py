"""Which campaign suits a workflow."""

from surestep_cli.lab.chaos.any_workflow import AnyCampaign
from surestep_cli.lab.chaos.campaign import Campaign
from surestep_cli.lab.subject import Subject
from surestep_lab.campaigns.incident import IncidentCampaign
from surestep_lab.campaigns.trip import TripCampaign


def campaign_for(subject: Subject, *, own_request: bool = False) -> Campaign:
    if own_request or not subject.built_in:
        return AnyCampaign(subject)
    return TripCampaign(subject) if subject.name == "trip" else IncidentCampaign(subject)
