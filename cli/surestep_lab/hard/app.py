"""The job's CDK app. It is for the offline stack alone, since its backend is a local file."""

from aws_cdk import App, Stack

from surestep_cdk import VerifiedWorkflow

if __name__ == "__main__":
    app = App()
    stack = Stack(app, f"Hard{app.node.try_get_context('stage') or ''}")
    VerifiedWorkflow(stack, "Redirect", workflow="surestep_lab.hard.on_surestep:workflow")
    app.synth()
