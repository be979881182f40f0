"""The customers' table. Synth imports this module, so it connects only when used."""

import os
from functools import cache
from typing import Any

import boto3
from botocore.config import Config

# Surestep decides whether a write is sent again, and could not see a retry that boto3 made.
NO_RETRIES = Config(connect_timeout=3, read_timeout=10, retries={"total_max_attempts": 1})


@cache
def customers() -> Any:
    return boto3.resource("dynamodb", config=NO_RETRIES).Table(os.environ["CUSTOMERS_TABLE"])
