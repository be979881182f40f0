"""What users, tools and models return: turned into JSON or a digest, or recognised as an error."""
