"""The CDK app. It lives in the package so that an installed Surestep can run offline too."""

import os
import sys

from aws_cdk import App, Environment

from surestep_cdk import SettingsError
from surestep_lab.cdk.settings import ReferenceSettings
from surestep_lab.cdk.stacks import DataStack, WorkflowStack

FEATURE_FLAGS = {
    "@aws-cdk/core:validateAgainstDefaultRules": True,
    "@aws-cdk/core:checkSecretUsage": True,
    "@aws-cdk/core:enablePartitionLiterals": True,
    "@aws-cdk/core:defaultCrossStackReferences": "strong",
    "@aws-cdk/aws-iam:minimizePolicies": True,
}


def add_stacks(app: App, region: str | None) -> tuple[DataStack, WorkflowStack]:
    stage = ReferenceSettings.of(app).stage
    suffix, env = f"-{stage}" if stage else "", Environment(region=region)
    data = DataStack(app, f"SurestepData{suffix}", env=env)
    return data, WorkflowStack(app, f"Surestep{suffix}", env=env, data=data)


def main() -> None:
    app = App(context=FEATURE_FLAGS)
    try:
        add_stacks(app, os.environ.get("CDK_DEFAULT_REGION"))
    except SettingsError as error:
        sys.exit(str(error))
    app.synth()


if __name__ == "__main__":
    main()
