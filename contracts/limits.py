"""The sizes past which Planray refuses, all in one place."""

MAX_STEPS = 100_000
"""Steps in one plan, and items in one `for_each`."""

MAX_RUN_STEPS = 1_000_000
"""Steps in one run, counting each item and round and the steps in them."""

MAX_PLAN_BYTES = 64 * 2**20
MAX_ALIASED_VALUES = 2_000_000
"""Values that the aliases of one YAML file may stand for."""

MAX_NESTING = 32
"""Levels of blocks in a plan."""

MAX_VALUE_BYTES = 256 * 2**20
MAX_VALUE_DEPTH = 100
MAX_EXPRESSION_LENGTH = 10_000
MAX_EXPRESSION_WORK = 2_000_000
"""Operations, and elements touched, in one evaluation."""

INLINE_VALUE_BYTES = 32 * 2**10
"""A larger value is stored once, and travels by reference."""

INLINE_REPEATED_BYTES = 2 * 2**10
"""The same, for a value that every run or every turn needs again, such as the tools' signatures or an old message."""

MAX_EXECUTORS = 1000
"""Executors that one command may ask for in one pool."""

MAX_SIGNAL_BYTES = 2**20
MAX_SIGNAL_NAME = 200
"""Characters in a signal's name, and in its id."""
MAX_BUFFERED_SIGNALS = 1000
"""Signals that one run holds and no step has taken yet."""

MAX_MESSAGE_LENGTH = 1_000_000
"""Characters in one message of a thread."""
MAX_UNFINISHED_MESSAGES = 20
"""Messages of one thread that are being answered or are queued."""
