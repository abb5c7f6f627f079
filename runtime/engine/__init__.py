"""What a run does next: its state and a message in, events and messages out."""
