"""The instruction set that `aifsim.compute` writes and the kernels read."""

# Steps of a replay.
CIRCUIT, MOVE, DRAW, COUNT, HALT, STOPWATCH = range(6)

# Instructions of a circuit. Each begins with its code, its length, its first output register
# and its number of outputs.
HEADER = 4
(LOAD, STORE, CONSTANT, MAP, SUMS, CONTRACT, SOFTMAX, CUMULATE, LOOKUP, WALK, SAMPLE, LOOP) = range(
    12
)

# What MAP applies to each row.
COPY, ADD, SUBTRACT, MULTIPLY, DIVIDE, MAXIMUM, LESS, EQUAL, WHERE, LOG, EXP, XLOGX, GAP = range(13)

# What "multiply" and "add" mean in SUMS and CONTRACT.
PLAIN = 0
GUARDED = 1  # as PLAIN, but a positive sum never underflows to zero
MAX_PLUS = 2
LOG_PLUS = 3

WIDE = 16  # lanes that a circuit runs side by side
STRIP = 8  # cells that a contraction runs side by side when it has one lane
TINY = 1e-300  # the least probability that a possible value keeps
SLOT = 4  # integers that describe an array: address, row stride, lanes, holds integers
