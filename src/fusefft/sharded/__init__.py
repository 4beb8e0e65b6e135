"""Distributed arrays, and the calls and plans on them. `distributed` schedules their exchanges."""
