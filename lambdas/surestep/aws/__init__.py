"""The engine's surroundings on AWS: DynamoDB, S3, Step Functions and SQS."""
