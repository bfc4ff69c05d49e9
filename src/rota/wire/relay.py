"""The frames between a command and the controller, which runs the command on its behalf."""

VERSION = b"1"
MAX_FILE_BYTES = 16 * 2**20

# From the command.
REQUEST = b"Q"  # itself made of frames, one for each field below
FILE = b"F"  # answers READ and TAIL
NO_FILE = b"N"  # the same, with the reason for failing
SIGNAL = b"G"
ENDED = b"D"  # the exit code of what SPAWN ran

# From the controller.
OUT = b"O"
ERR = b"E"
EXIT = b"X"
READ = b"R"  # send this file, or standard input if the name is empty
TAIL = b"T"  # print what is new in this file
RESUME = b"C"  # if the connection breaks, keep coming back with this token
SPAWN = b"S"  # run this command, given as fields, unless you already have
ATTACH = b"A"  # start or resume srun's streams: "NODES READERS FLAGS"

# Either way: the node's position in the step (four bytes), then a packet of srun's streams.
PACKET = b"P"

RAW_TERMINAL = b"t"


class Field:
    VERSION = b"v"
    ARGV = b"a"
    DIRECTORY = b"d"
    ENVIRONMENT = b"e"
    UMASK = b"u"
    LIMITS = b"l"
    KEY = b"k"
    TERMINAL = b"t"  # "rows columns", if there is one
    COLOUR = b"c"
    RETRY = b"r"
    TOKEN = b"o"
    SPAWNED = b"s"
    RELEASE = b"n"
