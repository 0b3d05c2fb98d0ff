"""Devices, arrays, memory, building and launching. No other package imports pyopencl."""
