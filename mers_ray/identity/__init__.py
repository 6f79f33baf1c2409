"""What stands for code and files in an id: declared versions for ours, and hashes for the user's."""
