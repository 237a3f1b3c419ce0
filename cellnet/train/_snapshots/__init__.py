"""What `Snapshot` is made of: the state of a rank, its files, and its way between the ranks."""
