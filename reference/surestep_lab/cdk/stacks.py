"""The reference deployment: a stack that holds data, and a stack that holds the workflows."""

from aws_cdk import CfnOutput, Environment, Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_secretsmanager as secretsmanager
from constructs import Construct

import surestep_reference
from surestep.payloads import PAYLOADS
from surestep_cdk import Batch, Jobs, Storage, VerifiedWorkflow, fenced_table
from surestep_cdk.storage import grant_objects, table
from surestep_lab.cdk.incident import add_incident
from surestep_lab.cdk.settings import ReferenceSettings
from surestep_lab.cdk.support import add_support


class DataStack(Stack):
    """Renaming anything here would replace it, and lose what it holds."""

    def __init__(self, scope: Construct, id: str, *, env: Environment) -> None:
        super().__init__(scope, id, env=env, description="Surestep: bookings, ledger, receipts")
        self.storage = Storage(self, "Storage")
        self.bookings = fenced_table(self, "Bookings")
        self.orders = table(self, "Orders", "order_id")


class WorkflowStack(Stack):
    def __init__(self, scope: Construct, id: str, *, env: Environment, data: DataStack) -> None:
        super().__init__(scope, id, env=env, description="Surestep: verified agent workflows")
        self._trip(data)
        add_incident(self, data.storage)
        add_support(self, data.storage, data.orders)
        CfnOutput(self, "BookingsTableName", value=data.bookings.table_name)
        CfnOutput(self, "OrdersTableName", value=data.orders.table_name)
        CfnOutput(self, "PayloadBucketName", value=data.storage.bucket.bucket_name)

    def _trip(self, data: DataStack) -> None:
        settings = ReferenceSettings.of(self)
        jobs = Jobs(
            self,
            "Jobs",
            functions=["surestep_reference.trip.search:search_flights"],
            source=surestep_reference,
            environment={"SURESTEP_FARES": settings.fares},
            storage=data.storage,
        )
        if name := settings.duffel_secret:
            secret = secretsmanager.Secret.from_secret_name_v2(self, "DuffelToken", name)
            # Secrets Manager ends a secret's ARN with six random characters.
            token = f"{secret.secret_arn}-??????"
            jobs.worker.add_to_role_policy(
                iam.PolicyStatement(actions=["secretsmanager:GetSecretValue"], resources=[token])
            )
            jobs.worker.add_environment("SURESTEP_DUFFEL_SECRET", name)

        trip = VerifiedWorkflow(
            self,
            "Trip",
            workflow="surestep_reference.trip.workflow:workflow",
            source=surestep_reference,
            environment={"BOOKINGS_TABLE": data.bookings.table_name},
            storage=data.storage,
            jobs=jobs,
        )
        Batch(self, "TripBatch", workflow=trip)
        data.bookings.grant(trip.executor, "dynamodb:PutItem")
        data.bookings.grant(trip.verifier, "dynamodb:Query")
        # It compares each fare with the offers that the search stored.
        grant_objects(trip.verifier, data.storage.bucket, PAYLOADS, "GetObject")
        data.bookings.grant(trip.undoer, "dynamodb:Query", "dynamodb:UpdateItem")
        if settings.chaos:
            # A zombie write arrives just after the undo.
            data.bookings.grant(trip.undoer, "dynamodb:PutItem")
