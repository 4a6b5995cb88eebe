"""What the chapters on the MatchDG report's image tables share."""
