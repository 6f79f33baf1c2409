"""Data sets, their split into episodes, and augmentation on the device."""
