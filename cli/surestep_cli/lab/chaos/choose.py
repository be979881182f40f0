"""Which campaign suits a workflow."""

from pkgutil import resolve_name

from surestep_cli.lab.chaos.any_workflow import AnyCampaign
from surestep_cli.lab.chaos.campaign import Campaign
from surestep_cli.lab.subject import Subject


def campaign_for(subject: Subject, *, own_request: bool = False) -> Campaign:
    if own_request or subject.has_snapshot or not subject.extras:
        return AnyCampaign(subject)
    campaign: Campaign = resolve_name(subject.extras.campaign)(subject)
    return campaign
