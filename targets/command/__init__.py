"""A benchmark program as a target: on this machine, or on a Linux board behind ssh or adb."""
