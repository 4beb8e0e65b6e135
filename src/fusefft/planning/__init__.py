"""Turns a problem and a device's limits into passes, buffers and schedules, with no device."""
