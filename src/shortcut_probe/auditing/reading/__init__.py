"""What an audit, a repair or a comparison is given: the user's request, and the rows of their files."""
