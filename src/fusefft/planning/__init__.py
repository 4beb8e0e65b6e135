"""From a problem and a device's limits to passes, buffers and schedules. All pure."""
