"""The instruction set that `aifsim.circuits` writes and the kernels read."""

# Steps of a replay.
CIRCUIT, MOVE, DRAW, COUNT, HALT, STOPWATCH, SKIP = range(7)

# Instructions of a circuit. Each begins with its code, its length, its first output register
# and its number of outputs.
HEADER = 4
LOAD, STORE, CONSTANT, MAP, SUMS, CONTRACT, CUMULATE, LOOKUP, WALK, SAMPLE, LOOP = range(11)
ABSORB, ROTATE, PRODUCT = range(11, 14)

# What MAP applies to each row of operands a, b and c.
COPY, ADD, SUBTRACT, DIVIDE, MAXIMUM, LESS, EQUAL, WHERE, GAP = range(9)
SHARE = 9  # a / b, which is 0 only if c is -inf
# These take a - b. They work on whole strips, so their outputs have room for a last one.
EXP, LOG, XLOGX = range(10, 13)

# What "multiply" and "add" mean in SUMS and CONTRACT.
PLAIN = 0
GUARDED = 1  # as PLAIN, but a positive sum never underflows to zero
MAX_PLUS = 2
LOG_PLUS = 3

WIDE = 16  # lanes that a circuit runs side by side
WIDEST = 64  # and that a small one does, whose time would otherwise go on taking up instructions
NARROW = 8  # and that any does, where no more are left
STRIP = 4  # cells that a contraction with one lane runs side by side, where WIDE are too many
TINY = 1e-300  # the least probability that a possible value keeps
SLOT = 4  # integers that describe an array: address, row stride, lanes, holds integers
