"""The laptop's side of the reference workflows: their CDK app, and experiments on them."""
