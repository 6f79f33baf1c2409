"""Replay methods: the loss of one step, given an incoming batch and draws from the buffer."""
