"""What the commands share: arguments, exit codes and the terminal."""
