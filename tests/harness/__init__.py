"""What all suites share: how to start, stop and address a broker."""
