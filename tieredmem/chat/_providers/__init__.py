"""What each provider's messages look like, and what it accepts."""
