"""The trip and the incident: Lambda code that uses Surestep as any project does."""
