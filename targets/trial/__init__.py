"""What a bench and a command share: building, reading replies, metering and retrying."""
