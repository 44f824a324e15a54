"""What is measured while a job runs, and the messages that carry it between processes."""
