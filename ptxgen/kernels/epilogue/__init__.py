"""What happens between a finished accumulator and the output: a list of steps, each a file in `steps/`."""
