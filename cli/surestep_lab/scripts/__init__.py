"""What the scripted model says as each reference agent."""
