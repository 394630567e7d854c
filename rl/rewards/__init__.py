"""What a reply is worth."""
