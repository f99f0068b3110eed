"""Launch files: PTX from any compiler, with its buffers and arguments."""

from ptxgen.verify.launchfile.launch_file import LaunchFile, load_launch_file

__all__ = ["LaunchFile", "load_launch_file"]
