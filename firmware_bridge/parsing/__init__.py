"""What names and lines of text mean, for ports and files alike."""
