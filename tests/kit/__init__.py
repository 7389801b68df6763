"""What the integration, fault and conformance suites share. Standard library only."""
