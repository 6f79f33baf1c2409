"""The course of a sweep command: its searches, its runs on Ray, and its outputs."""
