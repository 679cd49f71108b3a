"""What holds the job's memory, and the moment at which it runs out."""
