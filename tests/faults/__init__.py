"""What a host, a disk and bad clients do to a real process."""
