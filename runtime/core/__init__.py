"""What a run does next: state and a message in, events and commands out."""
