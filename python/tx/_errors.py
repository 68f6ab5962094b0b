"""What the library's statuses and notes become."""


class Error(Exception):
    """A failure in libtx. Its text is the library's message."""


class ProgramError(Error):
    """A fault in the program or its data."""


class UsageError(Error):
    """A wrong call: an unknown name, a file that cannot be opened."""


class DeviceError(Error):
    """The GPU, its driver or NVRTC failed, or is missing."""


class Note(UserWarning):
    """A note or warning from the compiler."""


BY_STATUS: dict[int, type[Exception]] = {1: ProgramError, 2: UsageError, 3: DeviceError, 4: MemoryError}
