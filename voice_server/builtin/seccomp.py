"""The system calls that sandboxed code may not make, compiled by libseccomp."""

import ctypes
import errno
import stat

ALLOW, FAIL, MASKED_EQUAL = 0x7FFF0000, 0x00050000, 7
AF_VSOCK = 40
ABSENT = (  # they fail as on a kernel that lacks them, so that programs fall back
    *("memfd_create", "memfd_secret", "shmget", "msgget", "semget", "mq_open"),  # memory of no process
    *("add_key", "request_key", "keyctl"),  # the user's keyring
    *("io_uring_setup", "openat2"),  # arguments that a filter cannot see
    *("ptrace", "process_vm_writev", "bpf", "perf_event_open", "userfaultfd"),
)
MODE_ARGUMENT = {
    **dict.fromkeys(("chmod", "fchmod", "creat", "mknod"), 1),
    **dict.fromkeys(("fchmodat", "fchmodat2", "open", "mknodat"), 2),
    "openat": 3,
}


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


def write_filter(descriptor: int) -> None:
    """Write the compiled filter to a descriptor. Raise `OSError` if libseccomp is missing."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(library.seccomp_init(ALLOW))

    def refuse(name: str, code: int, *where: int) -> None:
        number = library.seccomp_syscall_resolve_name(name.encode())
        if number == -1:  # newer than the library
            return
        test = ctypes.byref(_Comparison(where[0], MASKED_EQUAL, *where[1:])) if where else None
        if library.seccomp_rule_add_array(rules, FAIL | code, number, int(bool(where)), test):
            raise OSError(f"libseccomp rejected the rule for {name}")

    try:
        for name in ABSENT:
            refuse(name, errno.ENOSYS)
        refuse("setsid", errno.EPERM)  # a new session gets its own share of the CPU, whatever its nice value
        refuse("fallocate", errno.EOPNOTSUPP)  # fills a disk faster than the watchdog can look
        refuse("socket", errno.EAFNOSUPPORT, 0, 0xFFFFFFFF, AF_VSOCK)  # ignores network namespaces
        for name, argument in MODE_ARGUMENT.items():  # a set-id file in the workspace would work outside
            for bit in (stat.S_ISUID, stat.S_ISGID):
                refuse(name, errno.EPERM, argument, bit, bit)
        if library.seccomp_export_bpf(rules, descriptor):
            raise OSError("libseccomp could not write the filter")
    finally:
        library.seccomp_release(rules)
