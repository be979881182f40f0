"""Every error of Lambda's Invoke is either retried, or known not to pass by itself."""

import botocore.session

from infra.templates import definitions, states
from surestep_cdk import bounds

LASTING = {
    *("RuntimeAliasDeleted", "RuntimeVersionDeleted", "InvalidRuntime", "InvalidZipFile"),
    *("CodeArtifactUserFailed", "NoPublishedVersion", "ResourceNotFound", "SnapStart"),
    *("InvalidSecurityGroupID", "InvalidSubnetID", "EC2AccessDenied"),
    *("KMSAccessDenied", "KMSDisabled", "KMSInvalidState", "KMSNotFound"),
    *("EFSMountFailure", "S3FilesMountFailure"),
    *("RequestTooLarge", "SerializedRequestEntityTooLarge", "UnsupportedMediaType"),
    *("InvalidParameterValue", "InvalidRequestContent", "ModeNotSupported"),
    *("RecursiveInvocation", "DurableExecutionAlreadyStarted"),
}


def retriers_of_each_task():
    found = [
        {error: retrier for retrier in state["Retry"] for error in retrier["ErrorEquals"]}
        for definition in definitions("default").values()
        for _, state in states(definition)
        if "lambda:invoke" in state.get("Resource", "")
    ]
    assert found
    return found


def test_every_task_retries_exactly_the_errors_that_pass():
    invoke = botocore.session.get_session().get_service_model("lambda").operation_model("Invoke")
    errors = {shape.name.removesuffix("Exception") for shape in invoke.error_shapes}

    for retriers in retriers_of_each_task():
        assert {name for name in errors if f"Lambda.{name}Exception" not in retriers} == LASTING


def test_every_task_waits_as_long_for_its_function_as_the_bounds_allow_for():
    for retriers in retriers_of_each_task():
        retrier = retriers["Lambda.ResourceNotReadyException"]
        pauses = (
            min(retrier["IntervalSeconds"] * 2**n, retrier["MaxDelaySeconds"])
            for n in range(retrier["MaxAttempts"])
        )
        assert (retrier.get("BackoffRate", 2), retrier["JitterStrategy"]) == (2, "NONE")
        assert sum(pauses) == bounds.NOT_READY_SECONDS >= 600
