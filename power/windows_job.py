"""A Windows job object, which does for a command what a process group does elsewhere."""

import ctypes
import sys

_LIMITS, _LIMITS_BYTES, _FLAGS_OFFSET = 9, 144 if sys.maxsize > 2**32 else 112, 16
"""These are the class and size of JOBOBJECT_EXTENDED_LIMIT_INFORMATION, and its flags' place."""
_KILL_ON_JOB_CLOSE = 0x2000
_JOIN_AND_RESUME = 0x0100 | 0x0001 | 0x0800
"""These are the rights PROCESS_SET_QUOTA, PROCESS_TERMINATE and PROCESS_SUSPEND_RESUME."""
CREATE_SUSPENDED = 0x0004

if sys.platform == "win32":
    _kernel = ctypes.WinDLL("kernel32")
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = ctypes.c_void_p

    class Job:
        """Windows ends the job's processes if this program dies, however that comes about."""

        def __init__(self, pid: int) -> None:
            """Take in a process that is still suspended, so that no child escapes, and run it."""
            self._handle = ctypes.c_void_p(_kernel.CreateJobObjectW(None, None))
            self._set_flags(_KILL_ON_JOB_CLOSE)
            process = ctypes.c_void_p(_kernel.OpenProcess(_JOIN_AND_RESUME, False, pid))
            _kernel.AssignProcessToJobObject(self._handle, process)
            ctypes.WinDLL("ntdll").NtResumeProcess(process)
            _kernel.CloseHandle(process)

        def _set_flags(self, flags: int) -> None:
            limits = ctypes.create_string_buffer(_LIMITS_BYTES)
            ctypes.c_uint32.from_buffer(limits, _FLAGS_OFFSET).value = flags
            _kernel.SetInformationJobObject(self._handle, _LIMITS, limits, _LIMITS_BYTES)

        def terminate(self) -> None:
            _kernel.TerminateJobObject(self._handle, 1)

        def release(self) -> None:
            """Let what is left run on, such as the server that `adb` starts."""
            self._set_flags(0)
            _kernel.CloseHandle(self._handle)
